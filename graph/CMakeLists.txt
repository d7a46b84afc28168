find_package(Sodium REQUIRED)

npuscope_sources(sources *.cpp icraft/*.cpp ops/*.cpp)
npuscope_library(graph
  SOURCES ${sources}
  PRIVATE nlohmann_json::nlohmann_json Sodium::sodium)

if(NOT NPUSCOPE_AGENT_ONLY)
  add_subdirectory(onnx)
endif()
