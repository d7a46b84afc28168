npuscope_library(conformance
  SOURCES conformance.cpp model_checks.cpp op_checks.cpp
  PUBLIC npuscope::devices
  PRIVATE npuscope::passes Threads::Threads)
