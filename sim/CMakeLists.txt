file(GLOB model_sources CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM model_sources ${CMAKE_CURRENT_SOURCE_DIR}/module.c)
moorage_object_library(moorage_sim ${model_sources})

# The module and the library share private structs, so only the same version may be found.
set(module_name libmoorage-sim-${PROJECT_VERSION}.so)
target_compile_definitions(moorage_sim_loader PRIVATE MR_SIM_MODULE_NAME="${module_name}")

add_library(moorage_sim_module MODULE module.c
  ../src/backend/span.c ../src/base/bytes.c ../src/base/maps.c ../src/base/system.c)
target_link_libraries(moorage_sim_module PRIVATE moorage_sim moorage_private)
set_target_properties(moorage_sim_module PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${module_name}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
