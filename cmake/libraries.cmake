# The libraries that the core and the tests cannot do without.
set(MOONWIRE_DEPS "" CACHE PATH "A prefix with Jansson, xxHash and cmocka, searched before pkg-config")
find_package(PkgConfig)

# Sets NAME_FOUND and NAME_INCLUDE_DIRS, and makes PkgConfig::NAME. A prefix is searched by file,
# since a machine that needs one may lack pkg-config, and an unpacked package's .pc names /usr.
macro(moonwire_library name package header library)
  if(MOONWIRE_DEPS)
    find_path(${name}_GIVEN_INCLUDE_DIR ${header} PATHS ${MOONWIRE_DEPS}/include NO_DEFAULT_PATH)
    find_library(${name}_GIVEN_LIBRARY ${library} PATHS ${MOONWIRE_DEPS} PATH_SUFFIXES lib lib64
                 lib/${CMAKE_LIBRARY_ARCHITECTURE} NO_DEFAULT_PATH)
  endif()
  if(MOONWIRE_DEPS AND ${name}_GIVEN_INCLUDE_DIR AND ${name}_GIVEN_LIBRARY)
    set(${name}_FOUND TRUE)
    set(${name}_INCLUDE_DIRS ${${name}_GIVEN_INCLUDE_DIR})
    if(NOT TARGET PkgConfig::${name})
      add_library(PkgConfig::${name} INTERFACE IMPORTED)
      target_include_directories(PkgConfig::${name} INTERFACE ${${name}_GIVEN_INCLUDE_DIR})
      target_link_libraries(PkgConfig::${name} INTERFACE ${${name}_GIVEN_LIBRARY})
    endif()
  elseif(PKG_CONFIG_FOUND)
    pkg_check_modules(${name} IMPORTED_TARGET ${package})
  endif()
endmacro()

moonwire_library(JANSSON jansson>=2.13 jansson.h jansson)
moonwire_library(XXHASH libxxhash xxhash.h xxhash)
if(NOT JANSSON_FOUND OR NOT XXHASH_FOUND)
  message(FATAL_ERROR "Moonwire needs pkg-config, Jansson 2.13 or later and xxHash. On Debian or "
                      "Ubuntu: sudo apt-get install pkg-config libjansson-dev libxxhash-dev")
endif()

if(MOONWIRE_TESTS OR MOONWIRE_GPU_TESTS OR MOONWIRE_SIMS)
  moonwire_library(CMOCKA cmocka cmocka.h cmocka)
  if(NOT CMOCKA_FOUND)
    message(FATAL_ERROR "The tests need cmocka. On Debian or Ubuntu: sudo apt-get install libcmocka-dev")
  endif()
endif()
