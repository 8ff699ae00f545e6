# A user's project. It fetches Braze if it is given a git URL, and otherwise finds an installed one.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(BRAZE_URL)
  include(FetchContent)
  FetchContent_Declare(braze GIT_REPOSITORY ${BRAZE_URL} GIT_TAG ${BRAZE_COMMIT})
  FetchContent_MakeAvailable(braze)
else()
  find_package(braze 0.1 REQUIRED)
endif()

add_executable(consumer ../../examples/softmax.cc)
target_link_libraries(consumer PRIVATE braze::braze)
