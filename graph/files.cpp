#include "graph/files.h"

#include <array>
#include <cerrno>
#include <random>
#include <system_error>

#include "graph/errors.h"
#include "graph/utf8.h"

namespace npuscope {
namespace {

namespace fs = std::filesystem;

std::string last_error() { return std::generic_category().message(errno); }

std::ifstream open_for_reading(const fs::path& path) {
  std::error_code ignored;
  require(!fs::is_directory(path, ignored), "cannot read {}: it is a folder", to_utf8(path));
  std::ifstream stream(path, std::ios::binary);
  if (!stream) {
    const std::string cause = last_error();
    fail("cannot read {}: {}", to_utf8(path), cause);
  }
  return stream;
}

bool is_special_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(fs::status(path, ignored));
}

}  // namespace

fs::path to_path(std::string_view utf8) { return {std::u8string(utf8.begin(), utf8.end())}; }

std::string to_utf8(const fs::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

std::string extension_of(const fs::path& path) { return to_lower(to_utf8(path.extension())); }

std::string to_file_name(std::string_view name) {
  constexpr std::string_view forbidden = R"(/\:*?"<>|%)";
  std::string result;
  for (std::size_t i = 0; i < name.size(); ++i) {
    const auto byte = static_cast<unsigned char>(name[i]);
    const bool at_edge = i == 0 || i + 1 == name.size();
    if (byte < 0x20 || byte == 0x7F || forbidden.find(name[i]) != std::string_view::npos ||
        (at_edge && (byte == '.' || byte == ' '))) {
      result += fmt::format("%{:02X}", byte);
    } else {
      result += name[i];
    }
  }
  return result.empty() ? "%" : result;
}

std::string read_file(const fs::path& path) {
  std::ifstream stream = open_for_reading(path);
  std::string content;
  std::error_code unknown_size;
  const auto size_bytes = fs::file_size(path, unknown_size);
  if (!unknown_size) content.reserve(size_bytes);
  std::array<char, 1 << 16> block{};
  while (stream.read(block.data(), block.size()) || stream.gcount() > 0) {
    content.append(block.data(), static_cast<std::size_t>(stream.gcount()));
  }
  require(!stream.bad(), "cannot read {}: {}", to_utf8(path), last_error());
  return content;
}

std::vector<std::byte> read_file_part(const fs::path& path, std::uint64_t offset,
                                      std::size_t size_bytes) {
  std::ifstream stream = open_for_reading(path);
  const auto file_bytes = static_cast<std::uint64_t>(stream.seekg(0, std::ios::end).tellg());
  require(offset <= file_bytes && size_bytes <= file_bytes - offset,
          "{} is cut short: it has {} bytes, and {} are needed at offset {}", to_utf8(path),
          file_bytes, size_bytes, offset);
  std::vector<std::byte> bytes(size_bytes);
  stream.seekg(static_cast<std::streamoff>(offset));
  stream.read(reinterpret_cast<char*>(bytes.data()), static_cast<std::streamsize>(size_bytes));
  require(stream.good(), "cannot read {}: {}", to_utf8(path), last_error());
  return bytes;
}

OutputFile::OutputFile(fs::path path) : path_(std::move(path)) {
  std::error_code error;
  require(!fs::is_directory(path_, error), "cannot write {}: it is a folder", to_utf8(path_));
  if (!is_special_file(path_)) {
    // Renaming onto a link would replace the link, not the file that it names.
    if (fs::is_symlink(path_, error) && fs::exists(path_, error)) path_ = fs::canonical(path_);
    error.clear();
    if (path_.has_parent_path()) fs::create_directories(path_.parent_path(), error);
    require(!error, "cannot write {}: {}", to_utf8(path_), error.message());
    temporary_ = path_.parent_path() / fmt::format(".npuscope-{:08x}.tmp", std::random_device{}());
  }
  stream_.open(temporary_.empty() ? path_ : temporary_, std::ios::binary);
  if (!stream_) {
    const std::string cause = last_error();
    fail("cannot write {}: {}", to_utf8(path_), cause);
  }
}

OutputFile::~OutputFile() {
  stream_.close();
  std::error_code ignored;
  if (!temporary_.empty()) fs::remove(temporary_, ignored);
}

void OutputFile::write(std::string_view text) {
  stream_.write(text.data(), static_cast<std::streamsize>(text.size()));
  if (!stream_) fail("cannot write {}: {}", to_utf8(path_), last_error());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  write(std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
}

void OutputFile::close() {
  if (stream_.is_open()) stream_.close();
  if (!stream_) fail("cannot write {}: {}", to_utf8(path_), last_error());
}

void OutputFile::commit() {
  close();
  if (temporary_.empty()) return;
  std::error_code error;
  fs::rename(temporary_, path_, error);
  require(!error, "cannot write {}: {}", to_utf8(path_), error.message());
  temporary_.clear();
}

void write_file(const fs::path& path, std::string_view content) {
  OutputFile file(path);
  file.write(content);
  file.commit();
}

void check_writable(const fs::path& path) {
  if (is_special_file(path)) return;
  std::error_code ignored;
  std::vector<fs::path> missing;
  for (fs::path folder = path.parent_path();
       folder.has_relative_path() && !fs::exists(fs::symlink_status(folder, ignored));
       folder = folder.parent_path()) {
    missing.push_back(folder);
  }
  {
    const OutputFile probe(path);
  }
  for (const fs::path& folder : missing) fs::remove(folder, ignored);
}

}  // namespace npuscope
