include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/moonwire)
install(TARGETS moonwire transfer_engine EXPORT moonwire)
install(FILES compat/transfer_engine/transfer_engine_c.h TYPE INCLUDE)
install(TARGETS moonwire_command)
foreach(alias ${moonwire_aliases})
  install(FILES ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${alias} TYPE BIN)
endforeach()
get_property(modules GLOBAL PROPERTY moonwire_modules)
install(TARGETS ${modules} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/moonwire)
install(DIRECTORY include/moonwire TYPE INCLUDE)
install(EXPORT moonwire NAMESPACE moonwire:: FILE moonwire-config.cmake
        DESTINATION ${package_folder})
write_basic_package_version_file(moonwire-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/moonwire-config-version.cmake DESTINATION ${package_folder})

# Paths are relative, so that the prefix can be chosen at install time and moved afterwards.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set_target_properties(moonwire_command PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
configure_file(cmake/moonwire.pc.in moonwire.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/moonwire.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
