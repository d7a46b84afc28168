#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "npuscope/graph/error.h"

namespace npuscope::test {

/// A fresh folder, removed with the object.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const;
  /// Writes a file inside, and gives its path.
  std::filesystem::path write(std::string_view name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

/// A path in the checkout.
std::filesystem::path source_path(std::string_view relative);

/// A path under NPUSCOPE_TEST_DATA. Guard its use with SKIP_WITHOUT_TEST_DATA.
std::filesystem::path data_path(std::string_view relative);
bool has_test_data();

/// The message of the error that `body` throws. Fails the test if it throws none.
template <typename Expected = InputError, typename Body>
std::string error_of(Body&& body) {
  try {
    body();
  } catch (const Expected& error) {
    return error.what();
  }
  ADD_FAILURE() << "no error was thrown";
  return {};
}

}  // namespace npuscope::test

#define SKIP_WITHOUT_TEST_DATA() \
  if (!::npuscope::test::has_test_data()) GTEST_SKIP() << "NPUSCOPE_TEST_DATA names no folder"
