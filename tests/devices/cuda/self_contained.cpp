// Debian has fmt and Highway only as shared libraries. With this, npuscope-cuda-check needs
// neither.

// Built without inlining, these two calls bring all that the project's libraries want of fmt.
#define FMT_HEADER_ONLY
#include <fmt/format.h>
#include <hwy/targets.h>

std::string npuscope_keep_fmt(fmt::string_view format, fmt::format_args arguments) {
  fmt::vprint(format, arguments);
  return fmt::vformat(format, arguments);
}

// NOLINTBEGIN(readability-identifier-naming): Highway's names.
namespace hwy {

std::int64_t SupportedTargets() {
#if HWY_ARCH_X86
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    return HWY_AVX2 | HWY_STATIC_TARGET;
  }
#endif
  return HWY_STATIC_TARGET;
}

/// Only benchmarks of the CPU cap the instruction set.
void DisableTargets(std::int64_t) {}

ChosenTarget& GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}

}  // namespace hwy
// NOLINTEND(readability-identifier-naming)
