foreach(topic capture fences order raw unannounced)
  moorage_test(test_${topic} heap_fixture)
  moorage_test_on_stand_in(test_${topic})
endforeach()
