# Apart from the command's own file, so that tests can link it.
add_library(moorage_doctor STATIC output.c checks.c hardware.c host.c rdma.c ../variables.c)
target_include_directories(moorage_doctor PUBLIC ..)
target_link_libraries(moorage_doctor PUBLIC moorage_private)

target_sources(moorage_cli PRIVATE doctor.c)
target_link_libraries(moorage_cli PRIVATE moorage_doctor)
