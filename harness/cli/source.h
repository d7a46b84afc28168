#pragma once

#include <filesystem>
#include <optional>

#include "harness/cli/calibration.h"
#include "harness/cli/flags.h"
#include "harness/config/config.h"
#include "npuscope/runtime/session.h"
#include "npuscope/runtime/whole_model.h"

namespace npuscope::cli {

/// What says which network is meant. Empty text is a flag that was not given.
struct SourceOptions {
  std::string source;
  std::string device;
  std::string stage;
  std::string bits;
  std::optional<std::int64_t> threads;
  Strings inputs;
  Strings calibrate;
  Strings settings;
};

/// Declares --stage, --bits, --calibrate and --set.
void add_compile_flags(Flags& flags, SourceOptions& options, const char* stage_help,
                       const char* calibrate_form, const char* calibrate_help);
/// Declares SOURCE, and those.
void add_source_flags(Flags& flags, SourceOptions& options, const char* stage_help);
/// Declares --device, --input and --threads.
void add_run_flags(Flags& flags, SourceOptions& options);

/// What a Session is made of: a network and its device, or a model that the device has taken whole.
struct Runnable : WholeModel {
  bool is_whole() const { return program != nullptr; }
  Session open(SessionOptions options) const;
  /// For a report.
  std::string stage_name() const;
};

/// A command's SOURCE and flags, on their way to a network.
class Source {
 public:
  /// Reads the config, if SOURCE is one, applies the flags, and prints its warnings.
  explicit Source(SourceOptions options);

  const Config& config() const { return config_; }
  bool is_config() const { return !config_.file.empty(); }

  /// Throws InputError if the config names none, or its folder does not have just one.
  std::filesystem::path model_path() const;
  /// The device that the flags or the config name.
  std::shared_ptr<Device> open_device() const;
  /// The network as its file has it. One of Icraft's is then a description, which cannot run.
  Network read() const;
  /// The same in ops that can run.
  Network load() const;
  /// For a device that takes whole models. Warns of the settings that only stages have. Open shapes
  /// are settled by `options`, and else by the config and the inputs.
  Runnable load_whole(std::shared_ptr<Device> device, WholeModelOptions options = {}) const;
  /// Throws InputError if `path` cannot be written, or is the config or the model.
  void check_output(const std::filesystem::path& path) const;
  /// The stage that was asked for. Otherwise a stage file's own, and `for_onnx` for an ONNX model.
  Stage stage_for(const Network& loaded, Stage for_onnx) const;
  /// Compiles on to `stage`, calibrating if that is needed: with `calibrator`, if one is given.
  Network compile_to(Network network, Stage stage, const Calibrator& calibrator = {}) const;
  /// Makes the rewrites that the config asks for. One that does not fit is a warning.
  Network rewrite(Network network) const;
  /// Both of those.
  Network advance(Network network, Stage stage, const Calibrator& calibrator = {}) const {
    return rewrite(compile_to(std::move(network), stage, calibrator));
  }

 private:
  void insert_kernels(Network& network) const;

  SourceOptions options_;
  mutable Config config_;                       ///< `read` can settle the preprocessing.
  std::optional<std::filesystem::path> model_;  ///< If SOURCE is one.
  mutable bool is_planned_already_ = false;     ///< Whether `load` found a generated network.
};

}  // namespace npuscope::cli
