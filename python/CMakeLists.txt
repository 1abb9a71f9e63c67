# The Python package: python/moorage, its extension, and the library, headers and command.
set(Python_FIND_UNVERSIONED_NAMES FIRST)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
set(package ${CMAKE_CURRENT_BINARY_DIR}/moorage)

file(GLOB native_sources CONFIGURE_DEPENDS native/*.c)
add_library(moorage_python MODULE ${native_sources})
target_link_libraries(moorage_python PRIVATE moorage Python::Module ${CMAKE_DL_LIBS})
target_compile_options(moorage_python PRIVATE -fno-plt)
add_dependencies(moorage_python moorage_cli)
set_target_properties(moorage_python PROPERTIES
  PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH "$ORIGIN/lib" BUILD_WITH_INSTALL_RPATH ON)
if(Python_VERSION VERSION_LESS 3.11)
  set_target_properties(moorage_python PROPERTIES SUFFIX .${Python_SOABI}.so)
else()
  target_compile_definitions(moorage_python PRIVATE Py_LIMITED_API=0x030B0000)
endif()

# The build folder gets the wheel's layout, made of links to the checkout. So with no pip:
#   make python && PYTHONPATH=build/python python3 -m moorage --version
function(link_into_package target name)
  get_filename_component(folder ${package}/${name} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  file(RELATIVE_PATH relative ${folder} ${target})
  file(CREATE_LINK ${relative} ${package}/${name} SYMBOLIC)
endfunction()

file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/moorage moorage/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry ${entries})
  link_into_package(${CMAKE_CURRENT_SOURCE_DIR}/moorage/${entry} ${entry})
endforeach()
link_into_package(${PROJECT_SOURCE_DIR}/include include)
link_into_package(${PROJECT_BINARY_DIR}/libmoorage.so.0 lib/libmoorage.so.0)
link_into_package(${PROJECT_BINARY_DIR}/moorage bin/moorage)

# A wheel holds no links, so the library goes in once, under the name that the loader asks for.
if(SKBUILD)
  set_target_properties(moorage_shared PROPERTIES VERSION 0)
  install(TARGETS moorage_shared LIBRARY DESTINATION moorage/lib COMPONENT python NAMELINK_SKIP)
  install(TARGETS moorage_sim_module moorage_preload DESTINATION moorage/lib COMPONENT python)
  install(TARGETS moorage_python DESTINATION moorage COMPONENT python)
  install(TARGETS moorage_cli DESTINATION moorage/bin COMPONENT python)
  # The command itself, since a script of Python's would take 50 ms to start it.
  install(TARGETS moorage_cli DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION moorage COMPONENT python)
endif()

if(MOORAGE_TESTS OR MOORAGE_GPU_TESTS)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/python ${PROJECT_BINARY_DIR}/tests/python)
endif()
