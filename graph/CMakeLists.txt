npuscope_library(graph SOURCES files.cpp network.cpp tensor_type.cpp)
