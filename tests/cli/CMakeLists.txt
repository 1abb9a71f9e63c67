add_compile_definitions(SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
find_package(ZLIB REQUIRED)

moorage_test(test_trace moorage_trace ZLIB::ZLIB)
