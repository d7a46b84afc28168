#include "npuscope/runtime/session.h"

#include <algorithm>

#include "graph/errors.h"
#include "runtime/cpu/kernels.h"
#include "runtime/environment.h"
#include "runtime/recorder.h"
#include "runtime/schedule.h"

namespace npuscope {
namespace {

using Devices = std::vector<std::shared_ptr<Device>>;

Network validated(Network network) {
  validate(network);
  return network;
}

Devices ending_in_cpu(Devices devices) {
  require(std::ranges::count(devices, nullptr) == 0, "a session's device cannot be null");
  devices.push_back(cpu::make_device());
  return devices;
}

int thread_count(int asked) {
  require(asked >= 0 && asked <= 1024, "the number of threads cannot be {}", asked);
  return asked == 0 ? default_thread_count() : asked;
}

bool is_stored_alike(const TensorType& a, const TensorType& b) {
  const bool same_layout = (a.layout.is_dense() && b.layout.is_dense()) ||
                           (a.layout.axis == b.layout.axis && a.layout.align == b.layout.align &&
                            a.layout.tile == b.layout.tile);
  return a.dtype == b.dtype && a.shape == b.shape && same_layout;
}

}  // namespace

class Session::Runner {
 public:
  Runner(Network network, Devices devices, SessionOptions options)
      : network_(validated(std::move(network))),
        devices_(ending_in_cpu(std::move(devices))),
        observer_(std::move(options.observer)),
        workers_(thread_count(options.threads)),
        schedule_(make_schedule(network_, devices_, observer_ != nullptr)),
        op_times_(network_.ops.size()),
        copy_times_(network_.ops.size()),
        recorder_(on_accelerator()) {
    for (std::size_t i = 0; i < devices_.size(); ++i)
      arenas_.push_back(make_arena(network_, schedule_, devices_, i));
    for (const Step& step : schedule_.steps) {
      const Segment segment{network_, std::span(network_.ops).subspan(step.first_op, step.op_count),
                            arenas_[step.device].placements, workers_};
      programs_.push_back(
          segment.ops[0].kind == OpKind::io ? nullptr : devices_[step.device]->prepare(segment));
    }
    workers_.allocate_reserved();
    make_outputs();
  }

  const Network& network() const { return network_; }
  void set_profiling(bool enabled) { profiling_ = enabled; }
  void reset_profile() { recorder_.reset(); }

  const std::vector<Tensor>& forward(std::span<const Tensor> inputs) {
    const Clock::time_point start = Clock::now();
    for (std::size_t i = 0; i < programs_.size(); ++i) {
      const Step& step = schedule_.steps[i];
      if (!step.copies.empty()) run_copies(step);
      if (programs_[i]) {
        programs_[i]->submit(profiling_);
        programs_[i]->wait(
            std::span(op_times_).subspan(step.first_op, profiling_ ? step.op_count : 0));
      } else {
        const auto time = time_of([&] { i == 0 ? bind_tensors(inputs) : fill_outputs(); });
        op_times_[step.first_op] = {time, std::chrono::nanoseconds{0}};
      }
      if (observer_) observe(step);
    }
    const Clock::time_point end = Clock::now();
    recorder_.add_frame(end - start, std::span(op_times_).first(profiling_ ? op_times_.size() : 0),
                        copy_times_);
    return outputs_;
  }

  Profile profile() const {
    Profile profile = recorder_.profile(network_);
    const DeviceInfo info = devices_.front()->info();
    profile.device = info.url;
    profile.simulated = info.is_simulator;
    profile.environment = describe_environment(workers_.threads());
    if (profile.phases) {
      std::size_t reads = clock_reads_an_op * network_.ops.size();
      for (const Step& step : schedule_.steps) reads += 2 * step.copies.size();
      profile.overhead_ms = static_cast<double>(reads) * clock_read_ms();
    }
    return profile;
  }

 private:
  std::vector<bool> on_accelerator() const {
    std::vector<bool> flags;
    flags.reserve(network_.ops.size());
    for (const std::size_t device : schedule_.device_of_op)
      flags.push_back(device + 1 != devices_.size());
    return flags;
  }

  Placement& on_host(ValueId id) { return arenas_.back().placements[id]; }

  template <typename Body>
  std::chrono::nanoseconds time_of(const Body& body) const {
    const Clock::time_point start = profiling_ ? Clock::now() : Clock::time_point();
    body();
    return profiling_ ? Clock::now() - start : Clock::duration::zero();
  }

  /// An op writes its output straight into the Tensor. Only an output that is a constant, an input
  /// or another output as well has to be copied.
  void make_outputs() {
    std::vector<bool> taken(network_.values.size());
    for (const ValueId id : network_.inputs()) taken[id] = true;
    for (const ValueId id : network_.outputs()) {
      outputs_.emplace_back(network_.type(id));
      is_written_in_place_.push_back(!taken[id] && !network_.value(id).constant);
      taken[id] = true;
    }
  }

  void bind_tensors(std::span<const Tensor> inputs) {
    const std::vector<ValueId>& ids = network_.inputs();
    require(inputs.size() == ids.size(), "the network takes {} inputs, not {}", ids.size(),
            inputs.size());
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const Value& value = network_.value(ids[i]);
      if (!is_stored_alike(inputs[i].type(), value.type)) {
        fail("input '{}' must be {}, not {}", value.name, to_string(value.type),
             to_string(inputs[i].type()));
      }
      on_host(ids[i]) = {inputs[i].buffer().get()};
    }
    retired_.clear();
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const auto is_fed_back = [&](const Tensor& input) {
        return input.buffer() == outputs_[i].buffer();
      };
      if (outputs_[i].buffer().use_count() > 1 || std::ranges::any_of(inputs, is_fed_back)) {
        retired_.push_back(outputs_[i]);
        outputs_[i] = Tensor(outputs_[i].type());
      }
      if (is_written_in_place_[i]) on_host(network_.outputs()[i]) = {outputs_[i].buffer().get()};
    }
  }

  void fill_outputs() {
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      if (is_written_in_place_[i]) continue;
      const ValueId id = network_.outputs()[i];
      const std::optional<Constant>& constant = network_.value(id).constant;
      const std::span<std::byte> to = outputs_[i].bytes();
      std::copy_n(constant ? constant->bytes().data() : address_of(on_host(id)), to.size(),
                  to.begin());
    }
  }

  void run_copies(const Step& step) {
    CopyTime& time = copy_times_[step.first_op] = {};
    for (const Copy& copy : step.copies) {
      Device& device = *devices_[copy.device];
      const Placement there = arenas_[copy.device].placements[copy.value];
      const std::span<std::byte> here(address_of(on_host(copy.value)), copy.size_bytes);
      if (copy.to_device) {
        time.to_device += time_of([&] { device.copy_in(here, there); });
      } else {
        time.from_device += time_of([&] { device.copy_out(there, here); });
      }
    }
  }

  void observe(const Step& step) {
    for (const ValueId id : network_.ops[step.first_op].outputs) {
      const Placement placement = arenas_[step.device].placements[id];
      const std::size_t size_bytes = network_.type(id).storage_bytes();
      if (step.device + 1 == devices_.size()) {
        observer_(id, {address_of(placement), size_bytes});
      } else {
        std::vector<std::byte> bytes(size_bytes);
        devices_[step.device]->copy_out(placement, bytes);
        observer_(id, bytes);
      }
    }
  }

  Network network_;
  Devices devices_;
  decltype(SessionOptions::observer) observer_;
  Workers workers_;
  Schedule schedule_;
  std::vector<Arena> arenas_;
  std::vector<std::unique_ptr<Program>> programs_;  ///< One a step; null for Input and Output.
  std::vector<Tensor> outputs_;
  std::vector<bool> is_written_in_place_;
  std::vector<Tensor> retired_;  ///< The last frame's outputs, in case this one reads them.
  bool profiling_ = false;
  std::vector<OpTime> op_times_;
  std::vector<CopyTime> copy_times_;
  Recorder recorder_;
};

Session::Session(Network network, Devices devices, SessionOptions options)
    : runner_(
          std::make_unique<Runner>(std::move(network), std::move(devices), std::move(options))) {}

Session::~Session() = default;
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;

const Network& Session::network() const { return runner_->network(); }

const std::vector<Tensor>& Session::forward(std::span<const Tensor> inputs) {
  return runner_->forward(inputs);
}

void Session::enable_profiling(bool enabled) { runner_->set_profiling(enabled); }

void Session::reset_profile() { runner_->reset_profile(); }

Profile Session::profile() const { return runner_->profile(); }

std::vector<Constant> evaluate(const Network& network) {
  Session session(network, {}, {.threads = 1});
  std::vector<Constant> results;
  for (const Tensor& output : session.forward({})) {
    results.emplace_back(Constant::Bytes(output.bytes().begin(), output.bytes().end()));
  }
  return results;
}

}  // namespace npuscope
