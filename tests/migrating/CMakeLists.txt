# Each follows the callers of one older interface. hip/ and ascend/ run them on their vendor too.
moorage_test(test_from_hcc test_machine)
moorage_test(test_from_lmcache test_machine)
moorage_test(test_from_npu_allocator test_rig)
moorage_test(test_from_rdma_allocator test_rig)
moorage_test(test_from_rocshmem test_rig)
