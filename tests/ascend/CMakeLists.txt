# One file under the names of ACL, HAL and DSMI. A function given after ACL's is left out of it.
function(add_ascend_stand_in driver recent runtime)
  set(name ascend_stand_in_${driver})
  moorage_stand_in(${name} BACKEND ascend LIBRARY libascend_hal.so
    DEFINE STAND_IN_RECENT=${recent} WITHOUT ${ARGN}
    SOURCES stand_in/copy.c stand_in/memory.c stand_in/pages.c stand_in/pin.c stand_in/runtime.c
      stand_in/share.c stand_in/stream.c)
  foreach(alias ${runtime} libdrvdsmi_host.so)
    add_custom_command(TARGET ${name} POST_BUILD
      COMMAND ${CMAKE_COMMAND} -E create_symlink libascend_hal.so $<TARGET_FILE_DIR:${name}>/${alias})
  endforeach()
endfunction()

add_ascend_stand_in(24 0 libascendcl.so aclsysGetVersionStr aclrtGetLogicDevIdByUserDevId
  aclrtMemcpyBatchAsync)
add_ascend_stand_in(25 1 libacl_rt.so)

add_executable(test_ascend test_ascend.c)
target_link_libraries(test_ascend PRIVATE test_rig)
foreach(driver 24 25)
  moorage_selftest_through(ascend_stand_in_${driver})
  foreach(name ascend from_lmcache from_npu_allocator from_rdma_allocator
      ${MOORAGE_ANY_VENDOR} ${MOORAGE_MAPPING_VENDOR})
    moorage_test_through(ascend_stand_in_${driver} test_${name})
  endforeach()
endforeach()
