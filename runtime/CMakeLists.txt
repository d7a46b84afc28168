npuscope_library(runtime SOURCES tensor.cpp PUBLIC npuscope::graph)
