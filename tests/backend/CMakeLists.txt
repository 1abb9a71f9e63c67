include(../support/StandIns.cmake)

# A libcuda.so.1. A function given after the name is left out of it.
function(add_stand_in name)
  moorage_stand_in(${name} BACKEND cuda LIBRARY libcuda.so.1 WITHOUT ${ARGN}
    SOURCES stand_in/context.c stand_in/copy.c stand_in/memory.c stand_in/pin.c stand_in/program.c
      stand_in/share.c stand_in/stream.c)
endfunction()

add_stand_in(cuda_stand_in)
add_stand_in(cuda_stand_in_12_8 cuMemcpyBatchAsync_v2)
add_stand_in(cuda_stand_in_12_0 cuCtxRecordEvent cuMemcpyBatchAsync cuMemcpyBatchAsync_v2)
add_stand_in(cuda_stand_in_11_8 cuCtxRecordEvent cuStreamGetId)

add_library(test_rig STATIC ../support/rig.c)
target_include_directories(test_rig PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_rig PUBLIC moorage_internal ${CMOCKA_LIBRARY})
add_dependencies(test_rig cuda_stand_in)

# Registers COMMAND... as test NAME, with rigs on the cuda backend and its driver found in FOLDER.
function(moorage_test_with_driver name folder)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77
    ENVIRONMENT "MOORAGE_TEST_BACKEND=cuda;LD_LIBRARY_PATH=${folder}")
endfunction()

# Runs the test program NAME, which links test_rig, a second time as NAME_cuda.
function(moorage_test_on_stand_in name)
  moorage_test_through(cuda_stand_in ${name})
endfunction()

foreach(name test_conformance test_registrations test_transfers)
  moorage_test(${name} test_rig)
  moorage_test_on_stand_in(${name})
  add_test(NAME ${name}_host COMMAND ${name} host)
endforeach()
moorage_test_through(cuda_stand_in_12_8 test_transfers)
moorage_test_through(cuda_stand_in_12_0 test_transfers no_batches)

moorage_test(test_sim_verdict)
moorage_test(test_sim_model)
moorage_test(test_sim_shadow)
moorage_test(test_host)
moorage_test(test_defaults)

foreach(program test_cuda test_cuda_loading)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE test_rig)
endforeach()
add_dependencies(test_cuda_loading cuda_stand_in_12_0 cuda_stand_in_11_8)
moorage_test_with_driver(test_cuda $<TARGET_FILE_DIR:cuda_stand_in> test_cuda)

file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/broken/libcuda.so.1 "not a library\n")
function(loading_test case folder)
  moorage_test_with_driver(test_cuda_${case} ${CMAKE_CURRENT_BINARY_DIR}/${folder}
    test_cuda_loading ${case})
endfunction()
loading_test(absent nowhere)
loading_test(broken broken)
loading_test(too_old cuda_stand_in_11_8)
loading_test(without_device_events cuda_stand_in_12_0)
loading_test(without_a_rig cuda_stand_in)

moorage_test(test_cuda_abi)
find_path(CUDA_SDK include/cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
  NO_DEFAULT_PATH)
find_file(CUDA_SDK_STUB libcuda.so PATHS ${CUDA_SDK}/lib64/stubs ${CUDA_SDK}/lib/stubs
  NO_DEFAULT_PATH)
if(CUDA_SDK AND CUDA_SDK_STUB)
  target_include_directories(test_cuda_abi SYSTEM PRIVATE ${CUDA_SDK}/include)
  target_compile_definitions(test_cuda_abi PRIVATE SDK_STUB_LIBRARY="${CUDA_SDK_STUB}")
endif()
