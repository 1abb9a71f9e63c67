# Tests of the public interface on a real GPU. They are skipped where there is none.
enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
include(${PROJECT_SOURCE_DIR}/cmake/EnableCuda.cmake)

add_library(gpu_support STATIC
  support/check.cpp support/fixtures.cpp support/kernels.cu support/stall.cpp)
target_include_directories(gpu_support PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(gpu_support PUBLIC CUDA::cudart_static Threads::Threads ${CMAKE_DL_LIBS})

foreach(name basics capture context copy kinds out_of_memory page_moves pinned pools process random register
    share sleep spill stream_order threads torture traces)
  add_executable(gpu_${name} test_${name}.cpp)
  target_link_libraries(gpu_${name} PRIVATE gpu_support moorage)
  add_test(NAME gpu_${name} COMMAND gpu_${name})
  # One at a time: some fill the card, and others watch its free memory.
  set_tests_properties(gpu_${name} PROPERTIES
    LABELS gpu SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu TIMEOUT 60)
endforeach()

add_subdirectory(preload)

target_sources(gpu_torture PRIVATE ../torture/torture.c)
target_include_directories(gpu_torture PRIVATE ..)

# The preload serves no program that is linked to the shared library. Here it serves the runtime's
# blocks and the segments of the test's own pools, from a heap so small that it spills.
add_executable(gpu_torture_static test_torture.cpp ../torture/torture.c)
target_include_directories(gpu_torture_static PRIVATE ..)
target_link_libraries(gpu_torture_static PRIVATE gpu_support moorage_static)
add_dependencies(gpu_torture_static moorage_preload)
add_test(NAME gpu_torture_preloaded
  COMMAND moorage_cli run --spill 4GiB -- $<TARGET_FILE:gpu_torture_static>)
set_tests_properties(gpu_torture_preloaded PROPERTIES ENVIRONMENT MOORAGE_LIMIT=256MiB
  LABELS gpu SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu TIMEOUT 60)

add_test(NAME gpu_selftest COMMAND moorage_cli selftest --backend cuda)
set_tests_properties(gpu_selftest PROPERTIES LABELS gpu SKIP_RETURN_CODE 2 RESOURCE_LOCK gpu)

target_link_libraries(gpu_traces PRIVATE moorage_trace)
target_compile_definitions(gpu_traces PRIVATE TRACE_FOLDER="${PROJECT_SOURCE_DIR}/traces")
