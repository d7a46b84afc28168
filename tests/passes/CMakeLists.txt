npuscope_test(passes SOURCES passes_test.cpp random_graphs_test.cpp LINK npuscope_test_networks rapidcheck)
