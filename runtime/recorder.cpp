#include "runtime/recorder.h"

#include <algorithm>

namespace npuscope {

using std::chrono::nanoseconds;

Recorder::Recorder(const std::vector<bool>& on_accelerator) {
  for (const bool flag : on_accelerator) ops_.push_back({flag});
}

void Recorder::add_frame(nanoseconds wall, std::span<const OpTime> ops,
                         std::span<const CopyTime> copies) {
  if (!first_frame_ms_) first_frame_ms_ = to_ms(wall);
  (ops.empty() ? unprofiled_ : profiled_).add(wall);
  for (std::size_t i = 0; i < ops.size(); ++i) {
    OpTime& time = ops_[i].time;
    time.total += ops[i].total;
    time.hard = time.hard && ops[i].hard ? std::optional(*time.hard + *ops[i].hard) : std::nullopt;
    ops_[i].copies.to_device += copies[i].to_device;
    ops_[i].copies.from_device += copies[i].from_device;
  }
}

void Recorder::reset() {
  warmup_ += profiled_.count() + unprofiled_.count();
  profiled_.clear();
  unprofiled_.clear();
  for (OpSums& sums : ops_) sums = {sums.on_accelerator};
}

Profile Recorder::profile(const Network& network) const {
  const Samples& frames = profiled_.count() > 0 ? profiled_ : unprofiled_;
  Profile profile{.network = network.name,
                  .stage = network.stage,
                  .frames = frames.count(),
                  .warmup = warmup_,
                  .first_frame_ms = first_frame_ms_,
                  .wall_ms = frames.statistics()};
  if (profiled_.count() == 0) return profile;

  const auto mean = [&](nanoseconds sum) {
    return to_ms(sum) / static_cast<double>(frames.count());
  };
  nanoseconds input{0};
  nanoseconds npu{0};
  nanoseconds output{0};
  nanoseconds cpu{0};
  for (std::size_t i = 0; i < ops_.size(); ++i) {
    const auto& [on_accelerator, time, copies] = ops_[i];
    const Op& op = network.ops[i];
    const nanoseconds copying = copies.to_device + copies.from_device;
    OpProfile row{op.id,
                  op.type,
                  op.name,
                  op.kind,
                  op.origins,
                  count_macs(network, op),
                  mean(time.total + copying),
                  mean(copying)};
    if (time.hard) {
      row.hard_ms = mean(*time.hard);
      row.other_ms = mean(time.total - *time.hard);
      input += copies.to_device;
      output += copies.from_device;
      (on_accelerator ? npu : cpu) += time.total;
    } else {
      npu += time.total + copying;
    }
    profile.ops.push_back(std::move(row));
  }
  profile.phases = {mean(input), mean(npu), mean(output),
                    mean(cpu),   0,         mean(frames.total() - input - npu - output - cpu)};
  return profile;
}

double clock_read_ms() {
  constexpr int reads = 200;
  // The best of several rounds, since any one can be interrupted.
  nanoseconds best = nanoseconds::max();
  for (int round = 0; round < 5; ++round) {
    const Clock::time_point start = Clock::now();
    Clock::time_point end = start;
    for (int i = 0; i < reads; ++i) end = Clock::now();
    best = std::min<nanoseconds>(best, end - start);
  }
  return to_ms(best) / reads;
}

}  // namespace npuscope
