add_compile_definitions(SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
find_package(ZLIB REQUIRED)

add_library(trace_promises STATIC promises.c)
target_include_directories(trace_promises PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(trace_promises PUBLIC moorage_trace)

moorage_test(test_trace trace_promises ZLIB::ZLIB)
moorage_test(test_tables trace_promises)
moorage_test(test_snapshot trace_promises)
moorage_test(test_sections trace_promises)
moorage_test(test_recording trace_promises moorage_replay)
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

moorage_test(test_doctor moorage_doctor test_rig)
moorage_test_on_stand_in(test_doctor)

# These commands have one thread.
if(NOT MOORAGE_SANITIZE STREQUAL "thread")
  moorage_reader_test(test_habits)
  moorage_reader_test(test_report_page)
endif()
