add_compile_definitions(SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
find_package(ZLIB REQUIRED)

add_library(trace_invariants STATIC invariants.c)
target_include_directories(trace_invariants PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(trace_invariants PUBLIC moorage_trace)

moorage_test(test_trace trace_invariants ZLIB::ZLIB)
moorage_test(test_tables trace_invariants)
moorage_test(test_snapshot trace_invariants)
moorage_test(test_profile trace_invariants)
moorage_test(test_sections trace_invariants)
moorage_test(test_recording trace_invariants moorage_replay)
# TSan allows no thread in the child of a process that has several.
if(MOORAGE_SANITIZE STREQUAL "thread")
  set_tests_properties(test_recording PROPERTIES ENVIRONMENT MOORAGE_TOP=0)
endif()
moorage_test(test_traces moorage_trace test_rig)
moorage_test_on_stand_in(test_traces)
moorage_test(test_meter moorage_replay)
moorage_test(test_verdict moorage_replay)

add_executable(hungry hungry.c)
target_link_libraries(hungry PRIVATE moorage)

moorage_test(test_command)
add_dependencies(test_command moorage_cli cuda_stand_in hungry)
target_compile_definitions(test_command PRIVATE HUNGRY_PATH="$<TARGET_FILE:hungry>"
  COMMAND_PATH="$<TARGET_FILE:moorage_cli>" STAND_IN_FOLDER="$<TARGET_FILE_DIR:cuda_stand_in>")

moorage_test(test_python_frames)
set_target_properties(test_python_frames PROPERTIES ENABLE_EXPORTS ON)

moorage_test(test_top)
add_dependencies(test_top moorage_cli)
target_compile_definitions(test_top PRIVATE COMMAND_PATH="$<TARGET_FILE:moorage_cli>")

moorage_test(test_doctor moorage_doctor test_rig)
moorage_test_on_stand_in(test_doctor)

# These commands have one thread.
if(NOT MOORAGE_SANITIZE STREQUAL "thread")
  moorage_reader_test(test_habits)
  moorage_reader_test(test_report_page)
endif()
# Python cannot load a sanitized library.
if(NOT MOORAGE_SANITIZE)
  moorage_reader_test(test_top_parsed)
endif()
