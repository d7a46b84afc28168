#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Results go to standard output. Warnings, errors and progress go to standard error.

namespace npuscope::cli {

void print(std::string_view text);
/// A message that was given before is left out.
void warn(const std::string& message);
void report_error(std::string_view message);

/// Writes to the file, or to standard output for "-".
void write_to(const std::string& target, std::string_view text);

/// A line that counts on a terminal, and is gone afterwards. Elsewhere it prints nothing.
class Progress {
 public:
  Progress(std::string label, std::optional<std::int64_t> total);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void show(std::int64_t done);

 private:
  std::string label_;
  std::optional<std::int64_t> total_;
  std::chrono::steady_clock::time_point next_update_;
};

}  // namespace npuscope::cli
