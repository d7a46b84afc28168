#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// Text is UTF-8. An empty string is a flag that was not given. Commands throw to fail.

namespace npuscope::cli {

/// What says which network is meant.
struct SourceOptions {
  std::string source;
  std::string device;
  std::string stage;
  std::string bits;
  std::string threads;
  std::vector<std::string> inputs;
  std::vector<std::string> calibrate;
  std::vector<std::string> settings;
};

struct RunOptions {
  std::optional<std::int64_t> frames;
  std::int64_t warmup = 3;
  bool no_profile = false;
  std::string save_outputs;
  std::string log_dir = "logs";
  std::string json;
};

void run_command(const SourceOptions& source, const RunOptions& options);
void compile_command(const SourceOptions& source, const std::string& out);
void inspect_command(const SourceOptions& source, const std::string& json);
void devices_command(const std::string& json);

}  // namespace npuscope::cli
