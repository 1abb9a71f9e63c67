add_library(test_fake_nic STATIC fake_nic.c)
target_link_libraries(test_fake_nic PUBLIC test_rig)

foreach(topic cache pools random)
  moorage_test(test_rdma_${topic} test_fake_nic)
endforeach()
moorage_test_on_stand_in(test_rdma_random)

find_package(PkgConfig)
if(PKG_CONFIG_FOUND AND NOT CMAKE_CROSSCOMPILING)
  pkg_check_modules(TRANSPORTS QUIET libibverbs libfabric)
endif()
if(TRANSPORTS_FOUND)
  moorage_test(test_rdma_abi)
  moorage_test(test_rdma_device test_rig)
  target_include_directories(test_rdma_abi SYSTEM PRIVATE ${TRANSPORTS_INCLUDE_DIRS})
  target_include_directories(test_rdma_device SYSTEM PRIVATE ${TRANSPORTS_INCLUDE_DIRS})
  # A libibverbs.so.1 whose card takes device memory, as soft-RoCE does not.
  add_library(verbs_stand_in SHARED verbs_stand_in.c)
  target_include_directories(verbs_stand_in SYSTEM PRIVATE ${TRANSPORTS_INCLUDE_DIRS})
  set_target_properties(verbs_stand_in PROPERTIES OUTPUT_NAME ibverbs SOVERSION 1
    C_VISIBILITY_PRESET default)
  target_link_libraries(test_rdma_device PRIVATE verbs_stand_in)
endif()
