# Gives moorage::moorage, the shared library, and moorage::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/moorage-targets.cmake)
