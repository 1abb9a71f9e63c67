cmake_minimum_required(VERSION 3.20)
project(outside LANGUAGES C)

find_package(moorage 0.1 REQUIRED)
add_executable(with_shared main.c)
target_link_libraries(with_shared PRIVATE moorage::moorage)
add_executable(with_static main.c)
target_link_libraries(with_static PRIVATE moorage::static)
