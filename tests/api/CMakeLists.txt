foreach(name bad_input clients exit first_screen fork frameworks hits kinds lazy ordering silence)
  moorage_test(test_${name} test_rig)
  moorage_test_on_stand_in(test_${name})
endforeach()

moorage_test(test_metrics test_rig)
# Python cannot load a sanitized library.
if(NOT MOORAGE_SANITIZE)
  moorage_reader_test(test_metrics_parsed)
endif()

foreach(function malloc calloc realloc aligned_alloc posix_memalign mmap)
  target_link_options(test_hits PRIVATE LINKER:--wrap=${function})
endforeach()

moorage_test(test_unload)
add_library(plug_in MODULE plug_in.c)
target_link_libraries(plug_in PRIVATE moorage_static)
add_dependencies(test_unload moorage_shared plug_in)
target_compile_definitions(test_unload PRIVATE LIBRARY_PATH="$<TARGET_FILE:moorage_shared>"
  PLUG_IN_PATH="$<TARGET_FILE:plug_in>")

add_executable(test_sim_module test_sim_module.c)
target_include_directories(test_sim_module PRIVATE ..)
target_link_libraries(test_sim_module PRIVATE moorage ${CMOCKA_LIBRARY})
add_test(NAME test_sim_module COMMAND test_sim_module)

# The budgets are for the compiler and processor that CI has.
if(NOT MOORAGE_SANITIZE AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND
    CMAKE_C_COMPILER_ID STREQUAL "GNU" AND CMAKE_BUILD_TYPE STREQUAL "Release")
  foreach(loop hit_loop growth_loop)
    add_executable(${loop} ${loop}.c)
    target_include_directories(${loop} PRIVATE ..)
    target_link_libraries(${loop} PRIVATE moorage)
  endforeach()
  target_compile_definitions(growth_loop PRIVATE _DEFAULT_SOURCE)
  add_test(NAME test_growth
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_growth.sh $<TARGET_FILE:growth_loop>)
  add_test(NAME test_instructions
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_instructions.sh $<TARGET_FILE:hit_loop>)
endif()

# Each public header alone, in both languages. The project itself needs no C++ compiler.
find_program(HEADER_CXX_COMPILER NAMES c++ g++ clang++)
file(GLOB public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/moorage/*.h)
foreach(header ${public_headers})
  get_filename_component(name ${header} NAME_WE)
  set(arguments -fsyntax-only -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wundef -Werror
    -I${PROJECT_SOURCE_DIR}/include -include ${header} ${CMAKE_CURRENT_SOURCE_DIR}/header_user.c)
  add_test(NAME test_header_${name}_c
    COMMAND ${CMAKE_C_COMPILER} -std=c11 -Wstrict-prototypes ${arguments})
  add_test(NAME test_header_${name}_cxx
    COMMAND ${HEADER_CXX_COMPILER} -std=c++17 -x c++ ${arguments})
  if(NOT HEADER_CXX_COMPILER)
    set_tests_properties(test_header_${name}_cxx PROPERTIES DISABLED ON)
  endif()
endforeach()

# Never built: it gives the linter a compile command.
add_library(header_user_for_lint OBJECT EXCLUDE_FROM_ALL header_user.c)
target_link_libraries(header_user_for_lint PRIVATE moorage)

# A program that misuses host blocks, with the library as it is shipped: not instrumented.
if(NOT MOORAGE_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_executable(misuse misuse.c)
  add_executable(misuse_asan misuse.c)
  target_link_libraries(misuse PRIVATE moorage)
  target_link_libraries(misuse_asan PRIVATE moorage -fsanitize=address)
  target_compile_options(misuse_asan PRIVATE -fsanitize=address)
  add_test(NAME test_sanitizers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_sanitizers.sh
    $<TARGET_FILE:misuse> $<TARGET_FILE:misuse_asan>)
endif()
