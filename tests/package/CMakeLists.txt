# A user's project, which .ci/run builds against an installed Braze.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(braze 0.1 REQUIRED)
add_executable(consumer ../../examples/softmax.cc)
target_link_libraries(consumer PRIVATE braze::braze)
