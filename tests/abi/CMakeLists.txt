# The record is of x86-64, and a sanitized library has further symbols.
if(NOT MOORAGE_SANITIZE AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND
    CMAKE_BUILD_TYPE STREQUAL "Release")
  add_test(NAME test_abi COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/abi.sh check $<TARGET_FILE:moorage_shared>)
  set_tests_properties(test_abi PROPERTIES SKIP_RETURN_CODE 77)
endif()

add_test(NAME test_shipped COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_shipped.sh
  $<TARGET_FILE:moorage_internal> $<TARGET_FILE:moorage_shared> $<TARGET_FILE:moorage_static>)
