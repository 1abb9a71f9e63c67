file(GLOB page_files CONFIGURE_DEPENDS page/*)
add_custom_command(OUTPUT page_text.c
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=page_text.c -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS embed.cmake ${page_files})

add_library(moorage_report OBJECT
  excerpt.c forecast.c growth.c history.c line.c narrow.c pack.c page.c report.c save.c text.c
  page_text.c)
target_link_libraries(moorage_report PUBLIC moorage_replay ZLIB::ZLIB)
target_link_libraries(moorage_cli PRIVATE moorage_report)
