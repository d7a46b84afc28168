#include <cstdio>
#include <limits>
#include <new>

#include <CLI/CLI.hpp>

#include "harness/cli/commands.h"
#include "harness/cli/console.h"
#include "npuscope/graph/error.h"
#include "npuscope/graph/network.h"
#include "runtime/environment.h"

namespace npuscope::cli {
namespace {

enum ExitCode { done = 0, bad_input = 2, device_failed = 3 };

/// A flag that takes one value each time, so that it does not swallow SOURCE.
void add_repeatable(CLI::App& command, const char* flag, std::vector<std::string>& values,
                    const char* form, const char* help) {
  command.add_option(flag, values, help)->type_name(form)->allow_extra_args(false);
}

CLI::App& add_command(CLI::App& app, const char* name, const char* help, SourceOptions& source,
                      const char* stage_help) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.add_option("SOURCE", source.source, "A YAML config, an .onnx model, or a stage's .json")
      ->required()
      ->type_name("");
  const auto check_stage = [](const std::string& text) -> std::string {
    try {
      parse_stage(text);
      return "";
    } catch (const InputError& error) {
      return error.what();
    }
  };
  command.add_option("--stage", source.stage, stage_help)
      ->type_name("p|o|q|a|g")
      ->check(check_stage);
  command.add_option("--bits", source.bits, "The width of quantized numbers (default 8)")
      ->type_name("8|16")
      ->check(CLI::IsMember({"8", "16"}).description(""));
  add_repeatable(command, "--calibrate", source.calibrate, "[NAME=]PATH",
                 "Typical inputs, from which scales are chosen");
  add_repeatable(command, "--set", source.settings, "KEY=VALUE",
                 "Set a config key, such as param.conf=0.5");
  return command;
}

/// A decimal number in a range. CLI11 alone would take 010 for octal.
CLI::Validator between(std::int64_t least,
                       std::int64_t most = std::numeric_limits<std::int32_t>::max()) {
  return {[=](std::string& text) {
            while (text.size() > 1 && text[0] == '0') text.erase(0, 1);
            return CLI::Range(least, most)(text);
          },
          ""};
}

void add_json(CLI::App& command, std::string& target, const char* help) {
  command.add_option("--json", target, help)->type_name("FILE|-");
}

int run_program(int argc, char** argv) {
  CLI::App app("Runs a neural network on an accelerator, and says where each frame's time went.",
               "npuscope");
  app.set_version_flag("--version", std::string("npuscope ") + version());
  app.require_subcommand(0, 1);
  SourceOptions source;
  RunOptions options;
  std::string out;

  CLI::App& run = add_command(app, "run", "Run a network, and report where the time went", source,
                              "The stage to run (default g, or a stage file's own)");
  run.add_option("--device", source.device, "The device (default host://)")->type_name("URL");
  add_repeatable(run, "--input", source.inputs, "[NAME=]PATH",
                 "An image, video, .npy or .dat file, or a folder or list of them");
  run.add_option("--frames", options.frames,
                 "Frames to measure (default 20 of one input, or each input once)")
      ->type_name("N")
      ->transform(between(1));
  run.add_option("--warmup", options.warmup, "Frames to run before measuring (default 3)")
      ->type_name("N")
      ->transform(between(0));
  run.add_option("--threads", source.threads, "Threads (default: one a core, up to 16)")
      ->type_name("N")
      ->transform(between(0, 1024));
  run.add_flag("--no-profile", options.no_profile, "Time whole frames only");
  run.add_option("--save-outputs", options.save_outputs,
                 "Write the last frame's outputs here, as .npy files")
      ->type_name("DIR");
  run.add_option("--log-dir", options.log_dir, "Where the timing log and profile go (default logs)")
      ->type_name("DIR");
  add_json(run, options.json, "Write the profile here instead; - prints it alone");

  CLI::App& compile = add_command(app, "compile", "Write a network's stage files", source,
                                  "The last stage to write (default g)");
  compile.add_option("--out", out, "The folder for the stage files")->required()->type_name("DIR");

  CLI::App& inspect = add_command(app, "inspect", "Show a network's ops, or a config's settings",
                                  source, "Compile to this stage first");
  add_json(inspect, options.json, "Write it as JSON too; - prints that alone");

  CLI::App& devices =
      *app.add_subcommand("devices", "List the kinds of device that this build can open");
  add_json(devices, options.json, "Write them as JSON too; - prints that alone");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw InputError(std::string(error.what()) + "; see npuscope --help");
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return bad_input;
  }
  if (run.parsed()) run_command(source, options);
  if (compile.parsed()) compile_command(source, out);
  if (inspect.parsed()) inspect_command(source, options.json);
  if (devices.parsed()) devices_command(options.json);
  return done;
}

}  // namespace
}  // namespace npuscope::cli

int main(int argc, char** argv) {
  using namespace npuscope::cli;
  try {
    return run_program(argc, argv);
  } catch (const npuscope::DeviceError& error) {
    report_error(error.what());
    return device_failed;
  } catch (const std::bad_alloc&) {
    report_error("there is not enough memory for this network or input");
  } catch (const std::exception& error) {
    report_error(error.what());
  }
  return bad_input;
}
