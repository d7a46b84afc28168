find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)

add_executable(npuscope
  compile.cpp console.cpp devices.cpp input_feed.cpp inspect.cpp main.cpp network_summary.cpp run.cpp
  source.cpp)
npuscope_configure(npuscope)
# CLI11 takes long to optimize, and runs once.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(npuscope PRIVATE
  npuscope::devices npuscope::onnx npuscope::passes npuscope::report npuscope::vision
  CLI11::CLI11 nlohmann_json::nlohmann_json spdlog::spdlog)
