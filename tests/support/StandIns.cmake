# Stand-ins for vendors' libraries, and running test programs through them.

add_library(stand_in_frame OBJECT ${CMAKE_CURRENT_LIST_DIR}/stand_in_frame.c)
target_include_directories(stand_in_frame PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(stand_in_frame PUBLIC moorage_internal)

# Builds the file LIBRARY, such as libcuda.so.1, in the folder NAME, for BACKEND to load. NAME has
# "_stand_in" in it. The functions after WITHOUT are left out, and DEFINE gives macros.
function(moorage_stand_in name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "BACKEND;LIBRARY" "SOURCES;WITHOUT;DEFINE")
  add_library(${name} SHARED ${arg_SOURCES})
  set_target_properties(${name} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${arg_LIBRARY}
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name} MOORAGE_BACKEND ${arg_BACKEND})
  target_link_libraries(${name} PRIVATE stand_in_frame)
  # Its calls of its own functions must not reach the preload's.
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic-functions)
  target_compile_definitions(${name} PRIVATE ${arg_DEFINE})
  foreach(function ${arg_WITHOUT})
    target_compile_definitions(${name} PRIVATE ${function}=absent_${function})
  endforeach()
endfunction()

# The test programs that hold for any vendor, and those that also need a device that maps. The rest
# count on cuda's exact sizes, calls or streams.
set(MOORAGE_ANY_VENDOR conformance random faults copy_random copy_faults pin_faults pin_threads
  pin_files clients ordering recurring traces sweep lost_device torture unannounced CACHE INTERNAL "")
set(MOORAGE_MAPPING_VENDOR bad_input first_screen hits peers pool_life share CACHE INTERNAL "")

# `moorage selftest`, as the owner of such a card would run it.
function(moorage_selftest_through stand_in)
  string(REPLACE _stand_in "" suffix ${stand_in})
  get_target_property(backend ${stand_in} MOORAGE_BACKEND)
  add_test(NAME test_selftest_${suffix} COMMAND moorage_cli selftest --backend ${backend})
  set_tests_properties(test_selftest_${suffix} PROPERTIES TIMEOUT 300
    ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:${stand_in}>)
endfunction()

# Runs PROGRAM, with any further arguments, with its rigs on a stand-in. Through cuda_stand_in_12_0,
# test_transfers becomes the test test_transfers_cuda_12_0.
function(moorage_test_through stand_in program)
  string(REPLACE _stand_in "" suffix ${stand_in})
  get_target_property(backend ${stand_in} MOORAGE_BACKEND)
  set(environment MOORAGE_TEST_BACKEND=${backend} LD_LIBRARY_PATH=$<TARGET_FILE_DIR:${stand_in}>
    MOORAGE_TEST_LIBRARY=$<TARGET_FILE_NAME:${stand_in}> MOORAGE_TEST_STAND_IN=${suffix})
  add_dependencies(${program} ${stand_in})
  add_test(NAME ${program}_${suffix} COMMAND ${program} ${ARGN})
  set_tests_properties(${program}_${suffix} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77
    ENVIRONMENT "${environment}")
endfunction()
