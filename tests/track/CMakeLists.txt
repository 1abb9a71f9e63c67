moorage_test(test_range_map)

foreach(name model readers table)
  moorage_test(test_tracker_${name} test_rig)
  moorage_test_on_stand_in(test_tracker_${name})
endforeach()
