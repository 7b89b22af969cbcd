# The parts that need another library. Each is built if that is found, and loaded at run time.

# Called from a module's own CMakeLists.txt. NEEDS is a pkg-config name.
function(moonwire_module name)
  cmake_parse_arguments(module "" NEEDS "SOURCES;LINK" ${ARGN})
  set_property(GLOBAL APPEND_STRING PROPERTY moonwire_known_modules
               "{\"${kind}\", \"${name}\", \"${module_NEEDS}\"}, ")
  set(target ${kind}_${name})
  pkg_check_modules(FOR_${target} QUIET IMPORTED_TARGET ${module_NEEDS})
  if(NOT FOR_${target}_FOUND)
    message(STATUS "Leaving out the ${name} module, which needs ${module_NEEDS}")
    return()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*.c)
  add_library(${target} MODULE ${sources} ${module_SOURCES})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(${target} SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
  target_link_libraries(${target} PRIVATE PkgConfig::FOR_${target} ${module_LINK} Threads::Threads)
  target_link_options(${target} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/module.map)
  set_target_properties(${target} PROPERTIES PREFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/moonwire)
  set_property(GLOBAL APPEND PROPERTY moonwire_modules ${target})
endfunction()

function(add_modules kind parent)
  file(GLOB lists CONFIGURE_DEPENDS ${parent}/*/CMakeLists.txt)
  foreach(list ${lists})
    get_filename_component(folder ${list} DIRECTORY)
    add_subdirectory(${folder})
  endforeach()
endfunction()

add_modules(store metadata)
add_modules(service service)
get_property(known GLOBAL PROPERTY moonwire_known_modules)
file(CONFIGURE OUTPUT known_modules.c CONTENT
     "#include \"base/modules.h\"\nconst mw_known_module mw_known_modules[] = {${known}{0}};\n")
target_sources(moonwire_core PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/known_modules.c)
