# Each page's C examples become PAGE.inc, and pages.inc lists the pages that have any.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages} extract.awk)
set(listed "")
foreach(page ${pages})
  get_filename_component(name ${page} NAME_WE)
  string(MAKE_C_IDENTIFIER ${name} name)
  execute_process(COMMAND awk -f ${CMAKE_CURRENT_SOURCE_DIR}/extract.awk ${page}
    OUTPUT_VARIABLE code COMMAND_ERROR_IS_FATAL ANY)
  if(NOT code STREQUAL "")
    file(GENERATE OUTPUT ${name}.inc CONTENT "${code}")
    string(APPEND listed "PAGE_OF_THE_MANUAL(${name}),\n")
  endif()
endforeach()
file(GENERATE OUTPUT pages.inc CONTENT "${listed}")

moorage_test(test_manual test_rig)
target_include_directories(test_manual SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(test_manual PRIVATE -Wno-shadow)
