find_package(yaml-cpp REQUIRED)
# The target gained its namespace in version 0.8.
set(yaml $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)

npuscope_library(config
  SOURCES config.cpp json.cpp keys.cpp paths.cpp resolve.cpp text.cpp yaml.cpp
  PUBLIC npuscope::graph
  PRIVATE ${yaml} nlohmann_json::nlohmann_json)
