add_library(test_machine STATIC machine.c)
target_link_libraries(test_machine PUBLIC test_rig)
foreach(function mmap munmap pthread_create)
  target_link_options(test_machine INTERFACE LINKER:--wrap=${function})
endforeach()

foreach(name background faults files holds holds_model limits pools boundaries sizes threads)
  moorage_test(test_pin_${name} test_machine)
endforeach()
foreach(name background faults files holds limits pools)
  moorage_test_on_stand_in(test_pin_${name})
endforeach()

# The Makefile runs this one in the guest.
add_executable(test_pin_kernel test_pin_kernel.c)
target_link_libraries(test_pin_kernel PRIVATE test_machine)
