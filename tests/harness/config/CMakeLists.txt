npuscope_test(config SOURCES config_test.cpp files_test.cpp
              LINK npuscope::config nlohmann_json::nlohmann_json)
