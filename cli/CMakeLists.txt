find_package(ZLIB REQUIRED)

file(GLOB trace_sources CONFIGURE_DEPENDS trace/*.c)
add_library(moorage_trace STATIC ${trace_sources})
target_include_directories(moorage_trace PUBLIC
  ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_include_directories(moorage_trace PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(moorage_trace PRIVATE ZLIB::ZLIB)

# Apart from the command's own files, so that tests can link it.
add_library(moorage_replay STATIC
  replay/kernels.c replay/handles.c replay/meter.c replay/passes.c replay/target.c)
target_link_libraries(moorage_replay PUBLIC moorage_trace moorage_private)

add_library(moorage_checks STATIC selftest/checks.c selftest/heap.c selftest/transfers.c)
target_include_directories(moorage_checks PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(moorage_checks PUBLIC moorage_private)

add_executable(moorage_cli main.c command.c progress.c replay/card.c replay/replay.c
  replay/summary.c run/hooks.c run/run.c selftest/selftest.c)
add_dependencies(moorage_cli moorage_preload)
file(RELATIVE_PATH bindir_to_libdir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(SOURCE run/hooks.c PROPERTY COMPILE_DEFINITIONS BINDIR_TO_LIBDIR="${bindir_to_libdir}")
if(SKBUILD)
  set_property(SOURCE run/hooks.c PROPERTY COMPILE_DEFINITIONS
    WHEEL_VERSION="${SKBUILD_PROJECT_VERSION_FULL}")
endif()
target_link_libraries(moorage_cli PRIVATE
  moorage_checks moorage_replay moorage_objects moorage_unswitched moorage_sim)
set_target_properties(moorage_cli PROPERTIES
  OUTPUT_NAME moorage RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# For `moorage run`, which needs it even where the rest of the Python package is not built.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python/moorage)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/moorage/torch
  ${PROJECT_BINARY_DIR}/python/moorage/torch SYMBOLIC)

add_subdirectory(report)
add_subdirectory(doctor)
target_sources(moorage_cli PRIVATE run/pages.c run/ranks.c run/reporter.c run/signals.c
  top/print.c top/survey.c top/top.c)
