add_executable(kv_offload kv_offload.c)
target_link_libraries(kv_offload PRIVATE moorage)
