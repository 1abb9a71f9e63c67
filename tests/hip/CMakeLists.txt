# A libamdhip64.so.MAJOR. A function given after the version is left out of it.
function(add_hip_stand_in name major minor)
  moorage_stand_in(hip_stand_in_${name} BACKEND hip LIBRARY libamdhip64.so.${major}
    DEFINE STAND_IN_MAJOR=${major} STAND_IN_MINOR=${minor} WITHOUT ${ARGN}
    SOURCES stand_in/copy.c stand_in/memory.c stand_in/pages.c stand_in/pin.c stand_in/program.c
      stand_in/records.c stand_in/runtime.c stand_in/share.c stand_in/stream.c
      stand_in/wait.c)
  target_link_libraries(hip_stand_in_${name} PRIVATE ${CMAKE_DL_LIBS})
  target_link_options(hip_stand_in_${name} PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/stand_in/symbols.map)
endfunction()

add_hip_stand_in(5 5 7 hipStreamGetId hipMemcpyBatchAsync)
add_hip_stand_in(6 6 4 hipStreamGetId hipMemcpyBatchAsync)
add_hip_stand_in(7 7 1)
add_hip_stand_in(7_14 7 14)
add_hip_stand_in(7_15 7 15)

add_executable(test_hip test_hip.c)
target_link_libraries(test_hip PRIVATE test_rig)
foreach(major 5 6 7)
  moorage_selftest_through(hip_stand_in_${major})
  foreach(name hip kinds from_hcc from_rocshmem ${MOORAGE_ANY_VENDOR})
    moorage_test_through(hip_stand_in_${major} test_${name})
  endforeach()
endforeach()
foreach(name ${MOORAGE_MAPPING_VENDOR})
  moorage_test_through(hip_stand_in_6 test_${name})
  moorage_test_through(hip_stand_in_7 test_${name})
endforeach()
moorage_test_through(hip_stand_in_6 test_trough)
moorage_test_through(hip_stand_in_6 test_torch_core)
moorage_test_through(hip_stand_in_7 test_torch_core)
set_property(TEST test_torch_core_hip_7 APPEND PROPERTY ENVIRONMENT MOORAGE_POLICY=paged)
# These differ from 7.1 only in how they map and share pages.
foreach(release 7_14 7_15)
  moorage_selftest_through(hip_stand_in_${release})
  foreach(name hip conformance)
    moorage_test_through(hip_stand_in_${release} test_${name})
  endforeach()
endforeach()

moorage_test(test_hip_abi)
find_path(HIP_HEADERS hip/hip_runtime_api.h PATHS /opt/rocm/include)
if(HIP_HEADERS AND NOT CMAKE_CROSSCOMPILING)
  target_include_directories(test_hip_abi SYSTEM PRIVATE ${HIP_HEADERS})
  target_compile_definitions(test_hip_abi PRIVATE __HIP_PLATFORM_AMD__)
endif()
