find_library(CMOCKA_LIBRARY cmocka REQUIRED)

# The library as the tests and the stand-ins link it: with the test switches and the device model.
add_library(moorage_internal STATIC ${switched_sources}
  $<TARGET_OBJECTS:moorage_objects> $<TARGET_OBJECTS:moorage_sim>)
target_compile_definitions(moorage_internal PRIVATE MR_TEST_SWITCHES)
target_link_libraries(moorage_internal PUBLIC moorage_private)

# One cmocka program from NAME.c, linked with any further libraries given.
function(moorage_test name)
  add_executable(${name} ${name}.c)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE ${ARGN} moorage_internal ${CMOCKA_LIBRARY})
  if(CMAKE_CROSSCOMPILING_EMULATOR MATCHES "-p;65536")
    target_sources(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/whole_pages.c)
    target_compile_definitions(${name} PRIVATE EMULATED=1)
  endif()
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)
endfunction()

# A test with outside readers of our output, such as a browser. It is skipped until
# `tools/setup.sh readers` has installed them.
function(moorage_reader_test name)
  add_test(NAME ${name}
    COMMAND ${PROJECT_SOURCE_DIR}/tests/support/with_readers.sh
      ${CMAKE_CURRENT_SOURCE_DIR}/${name}.py)
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77
    ENVIRONMENT "BUILD_FOLDER=${PROJECT_BINARY_DIR};SOURCE_FOLDER=${PROJECT_SOURCE_DIR}")
endfunction()

# A sanitizer changes no call, and the host's nm may not read another machine's objects.
if(NOT MOORAGE_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME test_layers
    COMMAND ${PROJECT_SOURCE_DIR}/tools/check_layers.py ${PROJECT_SOURCE_DIR}/src ${shipped_objects}
    COMMAND_EXPAND_LISTS)
endif()

add_subdirectory(backend)
add_subdirectory(base)
add_subdirectory(track)
add_subdirectory(range)
add_subdirectory(stream)
add_subdirectory(memory)
add_subdirectory(heap)
add_subdirectory(policy)
add_subdirectory(residency)
add_subdirectory(access)
add_subdirectory(pool)
add_subdirectory(api)
add_subdirectory(copy)
add_subdirectory(pin)
add_subdirectory(share)
add_subdirectory(rdma)
add_subdirectory(faults)
add_subdirectory(torture)
add_subdirectory(migrating)
add_subdirectory(transport)
add_subdirectory(cli)
add_subdirectory(preload)
add_subdirectory(torch)
add_subdirectory(fuzz)
add_subdirectory(install)
add_subdirectory(manual)
add_subdirectory(abi)

# Last, because they run the programs above again through other vendors' stand-ins.
add_subdirectory(hip)
add_subdirectory(ascend)
