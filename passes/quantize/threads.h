#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <future>
#include <vector>

namespace npuscope::passes {

/// Calls `body(worker)` on so many threads, of which this is the first. Once all have ended, it
/// throws what the first of them threw.
template <typename Body>
void on_threads(int count, const Body& body) {
  std::vector<std::future<void>> others;
  for (int worker = 1; worker < count; ++worker)
    others.push_back(std::async(std::launch::async, [&body, worker] { body(worker); }));
  body(0);
  for (std::future<void>& other : others) other.get();
}

/// Calls `body(index, worker)` for each index. A worker meets its indices in rising order.
template <typename Body>
void for_each_index(std::size_t count, int threads, const Body& body) {
  std::atomic<std::size_t> next = 0;
  on_threads(static_cast<int>(std::min<std::size_t>(threads, count)), [&](int worker) {
    for (std::size_t index = next++; index < count; index = next++) body(index, worker);
  });
}

}  // namespace npuscope::passes
