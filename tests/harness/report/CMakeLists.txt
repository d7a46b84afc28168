npuscope_test(report SOURCES report_test.cpp LINK npuscope::report nlohmann_json::nlohmann_json)
