function(run_preloaded backend stand_in)
  set(environment LD_PRELOAD=$<TARGET_FILE:moorage_preload>
    LD_LIBRARY_PATH=$<TARGET_FILE_DIR:${stand_in}> MOORAGE_BACKEND=${backend}
    ASAN_OPTIONS=verify_asan_link_order=0)
  foreach(name IN LISTS ARGN)
    add_dependencies(${name} moorage_preload)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}")
  endforeach()
endfunction()

# These run under the preload, on the stand-in. The first loads that as the static runtime loads the
# driver, and the second is linked to it.
moorage_test(test_preload_lookup)
moorage_test(test_preload cuda_stand_in)

# Calls dlsym from a library that was loaded with RTLD_LOCAL.
add_library(preload_asker MODULE asker.c)
target_link_libraries(preload_asker PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(test_preload_lookup PRIVATE ASKER_PATH="$<TARGET_FILE:preload_asker>")
add_dependencies(test_preload_lookup preload_asker cuda_stand_in)

# A program that uses the shared library itself.
add_executable(test_preload_linked linked.c)
target_include_directories(test_preload_linked PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_preload_linked PRIVATE moorage cuda_stand_in)
add_test(NAME test_preload_linked COMMAND test_preload_linked)

run_preloaded(cuda cuda_stand_in test_preload_lookup test_preload test_preload_linked)

# The same two for HIP.
moorage_test(test_preload_hip_lookup)
moorage_test(test_preload_hip hip_stand_in_7)
target_compile_definitions(test_preload_hip_lookup PRIVATE CUDA_PATH="$<TARGET_FILE:cuda_stand_in>")
add_dependencies(test_preload_hip_lookup hip_stand_in_7 cuda_stand_in)

run_preloaded(hip hip_stand_in_7 test_preload_hip_lookup test_preload_hip)
