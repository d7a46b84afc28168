npuscope_library(report
  SOURCES classic.cpp profile_json.cpp table.cpp text_report.cpp
  PUBLIC npuscope::runtime
  PRIVATE nlohmann_json::nlohmann_json)
