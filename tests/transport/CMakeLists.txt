# RDMA on real transports, through the examples' links. The target `transport` builds all of it.
add_custom_target(transport)

function(add_transport_test name source link)
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE ${link} ${ARGN} test_rig)
  add_dependencies(transport ${name})
endfunction()

# run_here(NAME TARGET COMMAND...)
function(run_here name target)
  add_dependencies(transport ${target})
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 120 LABELS transport
    ENVIRONMENT MOORAGE_BACKEND=host)
endfunction()

if(TARGET link_fabric)
  add_transport_test(test_keys_fabric test_keys.c link_fabric)
  run_here(test_keys_fabric test_keys_fabric test_keys_fabric)
  run_here(test_one_sided_fabric one_sided_fabric one_sided_fabric)
  # These need a card, so they are for the guest.
  add_transport_test(test_keys_provider "test_keys.c;verbs_provider.c" link_fabric)
  add_transport_test(test_provider_cache "test_provider_cache.c;verbs_provider.c" link_fabric)
endif()

# MPI leaks, and races as far as a sanitizer can see.
find_program(MPIRUN mpirun)
if(TARGET mpi_window AND MPIRUN AND NOT MOORAGE_SANITIZE)
  run_here(test_mpi_window mpi_window ${MPIRUN} -n 3 $<TARGET_FILE:mpi_window>)
  # For Open MPI: allow root and more ranks than cores, and use shared memory and loopback alone.
  set_property(TEST test_mpi_window APPEND PROPERTY ENVIRONMENT
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
    PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
    OMPI_MCA_osc=^ucx OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_oob_tcp_if_include=lo)
endif()

# These need a card, so the Makefile runs them in the guest.
if(TARGET link_verbs)
  add_transport_test(test_keys_verbs test_keys.c link_verbs)
  add_transport_test(test_stale test_stale.c link_verbs)
  add_transport_test(test_pinning test_pinning.c link_verbs test_machine)
  add_dependencies(transport one_sided_verbs)
endif()
