# Every installed file finds the others by a relative path, so the prefix can be chosen after the
# build and the tree can be moved.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/moorage)

set_target_properties(moorage_shared PROPERTIES EXPORT_NAME moorage)
set_target_properties(moorage_static PROPERTIES EXPORT_NAME static)
install(TARGETS moorage_shared moorage_static EXPORT moorage-targets)
install(TARGETS moorage_sim_module moorage_preload DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(TARGETS moorage_cli)
install(FILES python/moorage/torch/site/sitecustomize.py python/moorage/torch/site/_moorage_hooks.py
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/moorage/torch/site)
configure_file(cli/moorage.1.in moorage.1 @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/moorage.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(DIRECTORY include/moorage TYPE INCLUDE)

install(EXPORT moorage-targets NAMESPACE moorage:: DESTINATION ${package_folder})
write_basic_package_version_file(moorage-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/moorage-config.cmake ${PROJECT_BINARY_DIR}/moorage-config-version.cmake
  DESTINATION ${package_folder})

set(pc_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pc_to_prefix ${pc_folder} ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pc_to_headers ${pc_folder} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/moorage.pc.in moorage.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/moorage.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
