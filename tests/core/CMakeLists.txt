add_library(core_fixture STATIC fixture.c program.c validator.c)
target_link_libraries(core_fixture PUBLIC test_rig)

foreach(topic capture endurance faults fences order random shortage sleep threads unannounced waits)
  moorage_test(test_${topic} core_fixture)
  moorage_test_on_stand_in(test_${topic})
endforeach()
