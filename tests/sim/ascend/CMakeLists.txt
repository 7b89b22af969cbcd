file(GLOB acl_sources CONFIGURE_DEPENDS acl/*.c)
file(GLOB hixl_sources CONFIGURE_DEPENDS hixl/*.c)

function(sim_ascend_library target file folder)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sims/${folder})
  # Of the product's sources it takes only headers: cann.h and some of base/.
  target_include_directories(${target} PUBLIC . PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE Threads::Threads)
  # Never unloaded, so that an armed fault and the counts outlive the module that loaded it.
  target_link_options(${target} PRIVATE LINKER:-z,nodelete
                      LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endfunction()

sim_ascend_library(sim_acl acl_rt ascend ${acl_sources})
sim_ascend_library(sim_hixl cann_hixl ascend ${hixl_sources})
list(FILTER hixl_sources EXCLUDE REGEX "/sync\\.c$") # As in CANN 9.0.
sim_ascend_library(sim_hixl_old cann_hixl ascend-old ${hixl_sources})
target_link_libraries(sim_hixl PUBLIC sim_acl)
target_link_libraries(sim_hixl_old PUBLIC sim_acl)

add_executable(sim_ascend_selftest selftest.c)
target_include_directories(sim_ascend_selftest PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(sim_ascend_selftest PRIVATE -Wno-conversion -Wno-unused-parameter)
target_link_libraries(sim_ascend_selftest PRIVATE sim_hixl PkgConfig::CMOCKA Threads::Threads)

# The product's own module finds these at run time, so there is no copy of it to build.
file(COPY bin DESTINATION ${PROJECT_BINARY_DIR}/sims/ascend)
add_dependencies(sims sim_hixl device_ascend)
