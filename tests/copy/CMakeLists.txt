add_library(copy_world STATIC world.c)
target_link_libraries(copy_world PUBLIC test_rig)

foreach(topic blocks faults order random rules)
  moorage_test(test_copy_${topic} copy_world)
  moorage_test_on_stand_in(test_copy_${topic})
endforeach()
target_link_options(test_copy_faults PRIVATE LINKER:--wrap=pthread_create)

moorage_test(test_gather_kernel)
add_test(NAME test_gather_ptx COMMAND ${PROJECT_SOURCE_DIR}/tools/embed_gather.sh --check)

foreach(backend host sim)
  add_test(NAME test_kv_offload_${backend} COMMAND kv_offload 8 5)
  set_tests_properties(test_kv_offload_${backend} PROPERTIES ENVIRONMENT MOORAGE_BACKEND=${backend})
endforeach()
moorage_test_with_driver(test_kv_offload_cuda $<TARGET_FILE_DIR:cuda_stand_in> kv_offload 8 5)
set_property(TEST test_kv_offload_cuda APPEND PROPERTY ENVIRONMENT MOORAGE_BACKEND=cuda)
