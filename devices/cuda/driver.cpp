#include "devices/cuda/driver.h"

#include <functional>

#include "graph/errors.h"
#include "graph/files.h"

#ifdef _WIN32
#include <windows.h>
#elif !defined(NPUSCOPE_NO_DLOPEN)
#include <dlfcn.h>
#endif

namespace npuscope::cuda {
namespace {

/// Empty, with the reason in `why`, if it cannot be loaded.
using Finder = std::function<void*(const char*)>;

#if defined(_WIN32)

constexpr const char* system_driver = "nvcuda.dll";

Finder load(const std::string& name, std::string& why) {
  // The system's driver is never taken from the working folder.
  const DWORD flags = name == system_driver ? LOAD_LIBRARY_SEARCH_SYSTEM32 : 0;
  HMODULE library = LoadLibraryExW(to_path(name).c_str(), nullptr, flags);
  if (library != nullptr) {
    return [library](const char* symbol) {
      return reinterpret_cast<void*>(GetProcAddress(library, symbol));
    };
  }
  why = fmt::format("{}: error {}", name, GetLastError());
  return {};
}

#else

constexpr const char* system_driver = "libcuda.so.1";

Finder load([[maybe_unused]] const std::string& name, std::string& why) {
#ifdef NPUSCOPE_NO_DLOPEN
  why = "a static program loads no libraries";
#else
  if (void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL))
    return [library](const char* symbol) { return dlsym(library, symbol); };
  why = dlerror();
#endif
  return {};
}

#endif

}  // namespace

Driver::Driver(const std::string& library) {
  std::string why;
  const std::string name = library.empty() ? system_driver : library;
  const Finder find = load(name, why);
  if (!find) {
    fail_device(
        "cuda:// needs NVIDIA's driver, and cannot load it ({}); install it, or use host://, which "
        "gives the same results",
        why);
  }
  const auto bind = [&](auto& call) {
    void* address = find(call.symbol);
    // Before CUDA 12.8 this call had no suffix, and the same parameters.
    if (address == nullptr && std::string_view(call.symbol) == "cuEventElapsedTime_v2")
      address = find("cuEventElapsedTime");
    if (address == nullptr)
      fail_device("{} has no {}: it is too old, or not NVIDIA's driver", name, call.symbol);
    call.function = reinterpret_cast<decltype(call.function)>(address);
  };
#define NPUSCOPE_BIND(member, ...) bind(member);
  NPUSCOPE_CUDA_CALLS(NPUSCOPE_BIND)
}

void Driver::check(int result, const char* symbol) const {
  if (result == code::success) return;
  const char* name = nullptr;
  if (error_name.function(result, &name) != code::success || name == nullptr) name = "an error";
  const char* advice = "";
  if (result == code::no_device)
    advice = ": this machine has no NVIDIA GPU that it may use; host:// gives the same results";
  if (result == code::unsupported_ptx_version)
    advice = ": the driver is older than the nvcc of this build; update it, or use an older nvcc";
  if (result == code::no_binary_for_gpu || result == code::invalid_ptx)
    advice = ": the GPU may be older than this build's NPUSCOPE_CUDA_ARCH";
  fail_device("cuda://: {} gave {} ({}){}", symbol, name, result, advice);
}

}  // namespace npuscope::cuda
