# A libcuda.so.1 in a folder of its own. A function given after the name is left out of it.
function(add_stand_in name)
  add_library(${name} SHARED stand_in/context.c stand_in/memory.c stand_in/stream.c)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME cuda SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
  target_link_libraries(${name} PRIVATE moorage_internal)
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL)
  foreach(function ${ARGN})
    target_compile_definitions(${name} PRIVATE ${function}=absent_${function})
  endforeach()
endfunction()

add_stand_in(cuda_stand_in)
add_stand_in(cuda_stand_in_12_0 cuCtxRecordEvent)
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
  moorage_test_with_driver(${name}_cuda $<TARGET_FILE_DIR:cuda_stand_in> ${name})
endfunction()
