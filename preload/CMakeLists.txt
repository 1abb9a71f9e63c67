# libmoorage-preload.so. It links the shared library, so that a process has one default context.
file(GLOB_RECURSE preload_sources CONFIGURE_DEPENDS *.c)
add_library(moorage_preload MODULE ${preload_sources})
target_include_directories(moorage_preload PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(moorage_preload PRIVATE moorage Threads::Threads ${CMAKE_DL_LIBS})
# It is loaded with the program, and a hook that calls another means the one beside it.
target_compile_options(moorage_preload PRIVATE -ftls-model=initial-exec -fno-plt)
target_link_options(moorage_preload PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete)
set_target_properties(moorage_preload PROPERTIES OUTPUT_NAME moorage-preload
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} INSTALL_RPATH "$ORIGIN" BUILD_WITH_INSTALL_RPATH ON)
