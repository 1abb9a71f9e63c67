# An outside program cannot link a sanitized library without the sanitizer's runtime.
if(NOT MOORAGE_SANITIZE)
  add_test(NAME test_install
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_install.sh ${PROJECT_BINARY_DIR} ${PROJECT_VERSION})
  add_test(NAME test_examples
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_examples.sh ${PROJECT_BINARY_DIR})
  add_test(NAME test_make COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_make.sh)
  set_tests_properties(test_install test_examples PROPERTIES
    TIMEOUT 300 ENVIRONMENT CC=${CMAKE_C_COMPILER})
endif()

# Never built: it gives the linter a compile command.
add_library(outside_for_lint OBJECT EXCLUDE_FROM_ALL outside/main.c)
target_link_libraries(outside_for_lint PRIVATE moorage)
