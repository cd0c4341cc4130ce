# A user's project, which builds a copy of examples/list_tensors.c against the installed package.
cmake_minimum_required(VERSION 3.18)
project(list_tensors C)

find_package(qtool 0.1 REQUIRED)
add_executable(list_tensors list_tensors.c)
target_link_libraries(list_tensors PRIVATE qtool::qtool)
