foreach(topic fixed symmetric)
  moorage_test(test_${topic} test_rig)
  moorage_test_on_stand_in(test_${topic})
endforeach()
