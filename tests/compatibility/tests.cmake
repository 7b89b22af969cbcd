test_program(compatibility moonwire_core moonwire_builtins)
moonwire_test(compatibility.samples test_compatibility ${CMAKE_CURRENT_LIST_DIR}/samples)

if(NOT MOONWIRE_SANITIZE)
  moonwire_test(compatibility.abi ${CMAKE_COMMAND} -E env BUILD_DIR=${PROJECT_BINARY_DIR}
                ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_LIST_DIR}/test_abi.py -v)
endif()
