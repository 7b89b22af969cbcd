# What goes into the Python package: the library, its modules, the command, and Jansson.

# The copy gets a name of its own. Else the process's first Jansson would serve everybody in it,
# and distributions give its symbols different versions.
find_program(PATCHELF patchelf REQUIRED)
set(soname libjansson-moonwire.so)
set(jansson ${PROJECT_BINARY_DIR}/bundled/${soname})
configure_file(${JANSSON_LINK_LIBRARIES} ${jansson} COPYONLY)
execute_process(COMMAND ${PATCHELF} --set-soname ${soname} ${jansson} RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "cannot bundle ${JANSSON_LINK_LIBRARIES}; Jansson must be a shared library")
endif()
set_target_properties(PkgConfig::JANSSON PROPERTIES INTERFACE_LINK_LIBRARIES ${jansson})

find_file(JANSSON_LICENSE NAMES libjansson4/copyright jansson/LICENSE
          PATHS ${JANSSON_PREFIX}/share/doc ${JANSSON_PREFIX}/share/licenses NO_DEFAULT_PATH)
if(JANSSON_LICENSE)
  install(FILES ${JANSSON_LICENSE} DESTINATION moonwire/lib RENAME jansson-license.txt)
endif()

# RPATH rather than RUNPATH, so that LD_LIBRARY_PATH cannot put another libmoonwire under us.
foreach(target moonwire moonwire_command moonwire_native)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()
set_target_properties(moonwire PROPERTIES INSTALL_RPATH "$ORIGIN")
set_target_properties(moonwire_command PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
set_target_properties(moonwire_native PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
set_property(TARGET moonwire PROPERTY VERSION) # A wheel cannot hold links.

install(FILES ${jansson} DESTINATION moonwire/lib)
install(TARGETS moonwire LIBRARY DESTINATION moonwire/lib NAMELINK_SKIP)
install(TARGETS moonwire_command RUNTIME DESTINATION moonwire/bin)
install(TARGETS moonwire_native LIBRARY DESTINATION moonwire)

# Their own libraries stay the system's, which keeps them patched.
get_property(modules GLOBAL PROPERTY moonwire_modules)
set_property(TARGET ${modules} PROPERTY INSTALL_RPATH "$ORIGIN/..")
install(TARGETS ${modules} LIBRARY DESTINATION moonwire/lib/moonwire)
get_property(kernels GLOBAL PROPERTY moonwire_kernel_modules)
install(FILES ${kernels} DESTINATION moonwire/lib/moonwire)
