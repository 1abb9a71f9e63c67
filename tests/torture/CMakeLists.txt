moorage_test(test_torture test_rig)
target_sources(test_torture PRIVATE torture.c)
moorage_test_on_stand_in(test_torture)
