add_executable(kv_offload kv_offload.c)
target_link_libraries(kv_offload PRIVATE moorage)

# The rest is built where its library is found.
find_package(PkgConfig QUIET)
if(NOT PKG_CONFIG_FOUND)
  return()
endif()

# link_NAME is a library of its own, since tests/transport uses it too.
function(add_one_sided name package)
  pkg_check_modules(${name} QUIET IMPORTED_TARGET GLOBAL ${package})
  if(${name}_FOUND)
    add_library(link_${name} STATIC one_sided/${name}.c)
    target_include_directories(link_${name} PUBLIC .)
    target_include_directories(link_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
    target_link_libraries(link_${name} PUBLIC PkgConfig::${name})
    add_executable(one_sided_${name} one_sided/main.c)
    target_link_libraries(one_sided_${name} PRIVATE link_${name} moorage)
  endif()
endfunction()
add_one_sided(verbs libibverbs)
add_one_sided(fabric libfabric)

pkg_search_module(mpi QUIET IMPORTED_TARGET mpi-c ompi-c mpich)
if(mpi_FOUND)
  add_executable(mpi_window mpi_window.c)
  target_link_libraries(mpi_window PRIVATE moorage PkgConfig::mpi)
endif()
