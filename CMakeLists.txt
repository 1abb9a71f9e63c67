cmake_minimum_required(VERSION 3.20)
project(moorage VERSION 0.2.0 LANGUAGES C)

option(MOORAGE_TESTS "Build the tests (needs cmocka)" OFF)
option(MOORAGE_GPU_TESTS "Build the hardware tests (needs nvcc)" OFF)
option(MOORAGE_PYTHON "Build the Python package, and with the tests its own (needs pytest)" OFF)
option(MOORAGE_BENCH "Build the benchmarks" OFF)
option(MOORAGE_WERROR "Treat warnings as errors" OFF)
set(MOORAGE_SANITIZE "" CACHE STRING "Argument of -fsanitize=, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2 -g -DNDEBUG")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra>"
  "$<$<COMPILE_LANGUAGE:C>:-Wshadow;-Wstrict-prototypes;-Wmissing-prototypes;-Wvla>"
  "$<$<AND:$<COMPILE_LANGUAGE:C,CXX>,$<BOOL:${MOORAGE_WERROR}>>:-Werror>")
if(MOORAGE_SANITIZE)
  # A report needs only line numbers, and the build is most of the wait.
  add_compile_options(-O1 -g1)
  add_compile_options(-fsanitize=${MOORAGE_SANITIZE} -fno-sanitize-recover=all -UNDEBUG)
  add_link_options(-fsanitize=${MOORAGE_SANITIZE})
endif()

find_package(Threads REQUIRED)
include(GNUInstallDirs)

# The private headers. Each program or library chooses which objects stand behind them.
add_library(moorage_private INTERFACE)
target_include_directories(moorage_private INTERFACE . include src)
target_link_libraries(moorage_private INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

function(moorage_object_library name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE moorage_private)
  target_compile_options(${name} PRIVATE -fno-semantic-interposition)
endfunction()

# The libraries load the device model on demand. The command and the tests link it instead.
set(sim_loader ${PROJECT_SOURCE_DIR}/src/backend/sim_module.c)
# These have switches for tests, under MR_TEST_SWITCHES. Only they are compiled a second time.
set(switched_sources backend/ascend/pages.c backend/hip/trial.c base/meta.c base/system.c
  record/buffer.c record/log.c)
list(TRANSFORM switched_sources PREPEND ${PROJECT_SOURCE_DIR}/src/)
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(REMOVE_ITEM library_sources ${sim_loader} ${switched_sources})
moorage_object_library(moorage_objects ${library_sources})
moorage_object_library(moorage_unswitched ${switched_sources})
moorage_object_library(moorage_sim_loader ${sim_loader})
add_subdirectory(sim)

set(shipped_objects $<TARGET_OBJECTS:moorage_objects> $<TARGET_OBJECTS:moorage_unswitched>
  $<TARGET_OBJECTS:moorage_sim_loader>)
add_library(moorage_shared SHARED ${shipped_objects})
# Only an alias, because to a build tool "moorage" names the command's file.
add_library(moorage ALIAS moorage_shared)
add_library(moorage_static STATIC ${shipped_objects})
set_target_properties(moorage_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
set_target_properties(moorage_shared moorage_static PROPERTIES OUTPUT_NAME moorage)
# The driver may report a graph's end at any time, so the code must outlive a dlclose.
target_link_options(moorage_shared PRIVATE LINKER:-z,nodelete)
set(version_script ${PROJECT_SOURCE_DIR}/cmake/moorage.map)
target_link_options(moorage_shared PRIVATE LINKER:--version-script=${version_script})
set_target_properties(moorage_shared PROPERTIES LINK_DEPENDS ${version_script})
target_link_libraries(moorage_shared PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(moorage_static PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
# The shared library has the model's module beside it. A program with the static one needs a path.
set(installed_libdir $<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR})
if(IS_ABSOLUTE ${CMAKE_INSTALL_LIBDIR})
  set(installed_libdir ${CMAKE_INSTALL_LIBDIR})
endif()
target_link_options(moorage_static INTERFACE
  "LINKER:-rpath,$<BUILD_INTERFACE:${PROJECT_BINARY_DIR}>$<INSTALL_INTERFACE:${installed_libdir}>")
foreach(target moorage_shared moorage_static)
  add_dependencies(${target} moorage_sim_module)
  target_include_directories(${target} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()

enable_testing()
add_subdirectory(preload)
add_subdirectory(cli)
add_subdirectory(examples)
include(cmake/Install.cmake)
if(MOORAGE_PYTHON)
  add_subdirectory(python)
endif()
if(MOORAGE_TESTS)
  add_subdirectory(tests)
endif()
if(MOORAGE_GPU_TESTS)
  add_subdirectory(tests/gpu)
endif()
if(MOORAGE_BENCH)
  add_subdirectory(bench)
endif()
