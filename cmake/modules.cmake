# The parts that need another library. Each is built if that is found, and loaded at run time.

# Makes TARGET, which is FOLDER/NAME.so, from the given sources.
function(moonwire_module_library target name folder)
  add_library(${target} MODULE ${ARGN})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(${target} SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
  target_link_libraries(${target} PRIVATE Threads::Threads)
  target_link_options(${target} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/module.map)
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
                        LIBRARY_OUTPUT_DIRECTORY ${folder})
endfunction()

# Called from a module's own CMakeLists.txt, with `kind` set. NEEDS is a pkg-config name; or, with
# FOUND, the name of something that the caller has looked for and gives as LINK. SIGN is as in
# base/modules.h.
function(moonwire_module name)
  cmake_parse_arguments(module "" "NEEDS;FOUND;SIGN" "SOURCES;LINK" ${ARGN})
  set_property(GLOBAL APPEND_STRING PROPERTY moonwire_known_modules
               "{\"${kind}\", \"${name}\", \"${module_NEEDS}\", \"${module_SIGN}\"}, ")
  set(target ${kind}_${name})
  if(NOT DEFINED module_FOUND AND PKG_CONFIG_FOUND)
    pkg_check_modules(FOR_${target} QUIET IMPORTED_TARGET ${module_NEEDS})
    set(module_FOUND ${FOR_${target}_FOUND})
    list(APPEND module_LINK PkgConfig::FOR_${target})
  endif()
  if(NOT module_FOUND)
    message(STATUS "Leaving out the ${name} module, which needs ${module_NEEDS}")
    return()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*.c)
  moonwire_module_library(${target} ${target} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/moonwire ${sources}
                          ${module_SOURCES})
  target_link_libraries(${target} PRIVATE ${module_LINK})
  set_property(GLOBAL APPEND PROPERTY moonwire_modules ${target})
endfunction()

function(add_modules kind parent)
  file(GLOB lists CONFIGURE_DEPENDS ${parent}/*/CMakeLists.txt)
  foreach(list ${lists})
    get_filename_component(folder ${list} DIRECTORY)
    add_subdirectory(${folder})
  endforeach()
endfunction()
