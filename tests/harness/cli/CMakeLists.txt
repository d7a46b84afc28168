npuscope_test(cli SOURCES cli_test.cpp
              LINK npuscope::vision npuscope_test_networks nlohmann_json::nlohmann_json)
target_compile_definitions(cli_test PRIVATE NPUSCOPE_PROGRAM="$<TARGET_FILE:npuscope>")
add_dependencies(cli_test npuscope)
