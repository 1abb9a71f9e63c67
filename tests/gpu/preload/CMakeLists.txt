# Programs that know nothing of Moorage. Each prints a transcript, which has to be the same with and
# without the preload.
set(sources main.cu cases.cu life.cu random.cu zeros.cu)
add_executable(gpu_preload_program ${sources})
add_executable(gpu_preload_program_per_thread ${sources})
target_compile_options(gpu_preload_program_per_thread PRIVATE --default-stream=per-thread)
foreach(target gpu_preload_program gpu_preload_program_per_thread)
  target_link_libraries(${target} PRIVATE CUDA::cudart_static CUDA::cuda_driver Threads::Threads)
  add_dependencies(${target} moorage_preload)
endforeach()

function(preload_comparison name program)
  add_test(NAME gpu_preload_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compare.sh
    $<TARGET_FILE:moorage_preload> $<TARGET_FILE:${program}> ${ARGN})
  set_tests_properties(gpu_preload_${name} PROPERTIES
    LABELS gpu SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu TIMEOUT 60)
endfunction()

foreach(case attributes refusals waits captures textures pools contexts shortage zeros fault reset
    release fork exit ipc)
  preload_comparison(${case} gpu_preload_program ${case})
endforeach()
preload_comparison(captures_per_thread gpu_preload_program_per_thread captures)
foreach(seed 1 2)
  preload_comparison(random_${seed} gpu_preload_program random ${seed})
endforeach()
preload_comparison(random_per_thread gpu_preload_program_per_thread random 3)
