# moorage_pytest(NAME PATH...): one pytest run on the package in the build folder.
function(moorage_pytest name)
  add_test(NAME ${name} COMMAND ${Python_EXECUTABLE} -m pytest -q ${ARGN}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set(environment PYTHONPATH=${PROJECT_BINARY_DIR}/python)
  # The interpreter is not instrumented, and keeps much of its memory to the end.
  if(MOORAGE_SANITIZE MATCHES address)
    execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libasan.so
      OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
    list(APPEND environment LD_PRELOAD=${runtime} ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc)
  endif()
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT "${environment}")
endfunction()

if(MOORAGE_TESTS)
  add_library(python_rig MODULE rig.c)
  target_include_directories(python_rig PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(python_rig PRIVATE moorage_internal)
  target_link_options(python_rig PRIVATE LINKER:--exclude-libs,ALL)
  add_dependencies(python_rig cuda_stand_in)
  # Those of the PyTorch adapter start interpreters in a bare environment, with no sanitizer.
  if(MOORAGE_SANITIZE)
    set(left_out --ignore-glob=*/test_torch_*)
  endif()
  moorage_pytest(test_python tests/python ${left_out})
endif()
if(MOORAGE_GPU_TESTS)
  moorage_pytest(gpu_python tests/gpu/python)
  set_tests_properties(gpu_python PROPERTIES LABELS gpu RESOURCE_LOCK gpu)
endif()

# A client of RMM for each release at hand: the benchmarks' own, and the interpreter's.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import site; print(site.getsitepackages()[0])"
  OUTPUT_VARIABLE site_packages OUTPUT_STRIP_TRAILING_WHITESPACE)
file(GLOB releases ${PROJECT_SOURCE_DIR}/.deps/rmm/librmm ${site_packages}/librmm)
if(releases AND NOT MOORAGE_SANITIZE)
  enable_language(CXX)
  find_package(CUDAToolkit QUIET)
endif()
if(NOT CUDAToolkit_FOUND OR CUDAToolkit_VERSION VERSION_LESS 13)
  return()
endif()
foreach(rmm ${releases})
  file(STRINGS ${rmm}/VERSION version LIMIT_COUNT 1)
  set(name rmm_client_${version})
  set(logger ${rmm}/../rapids_logger)
  if(TARGET ${name})
    continue()
  endif()
  add_library(${name} MODULE rmm_client.cpp)
  # No compile command for the linter, since clang-tidy 14 cannot parse RMM's headers.
  set_target_properties(${name} PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF)
  target_compile_definitions(${name} PRIVATE LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
  # The CCCL that librmm was built with comes before the toolkit's.
  target_include_directories(${name} SYSTEM BEFORE PRIVATE
    ${rmm}/include/rapids ${rmm}/include ${logger}/include)
  target_link_libraries(${name} PRIVATE moorage CUDA::cudart ${rmm}/lib64/librmm.so
    ${logger}/lib64/librapids_logger.so)
  # librmm has no path to its logger, so the client must load that itself.
  target_link_options(${name} PRIVATE LINKER:--no-as-needed)
endforeach()
