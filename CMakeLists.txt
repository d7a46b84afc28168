cmake_minimum_required(VERSION 3.22)
project(npuscope VERSION 0.1.0 LANGUAGES C CXX)

option(NPUSCOPE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(NPUSCOPE_ONEDNN "Use oneDNN for float convolutions and matrix products, if it is found" ON)
option(NPUSCOPE_WERROR "Treat compiler warnings as errors" OFF)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Targets)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

add_subdirectory(graph)
add_subdirectory(runtime)
add_subdirectory(harness)

if(NPUSCOPE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
