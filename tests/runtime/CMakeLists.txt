npuscope_test(runtime SOURCES ops_test.cpp session_test.cpp LINK npuscope_test_networks)
