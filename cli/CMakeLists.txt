find_package(ZLIB REQUIRED)

file(GLOB trace_sources CONFIGURE_DEPENDS trace/*.c)
add_library(moorage_trace STATIC ${trace_sources})
target_include_directories(moorage_trace PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(moorage_trace PRIVATE ZLIB::ZLIB)
