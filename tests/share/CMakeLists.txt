moorage_test(test_share test_rig)
moorage_test_on_stand_in(test_share)
moorage_test(test_processes test_rig)
moorage_test(test_wire test_rig)
