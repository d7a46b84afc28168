#pragma once

#include <cstddef>
#include <numeric>
#include <vector>

namespace npuscope::passes {

/// Union-find over the numbers below a count.
class DisjointSets {
 public:
  explicit DisjointSets(std::size_t count) : parents_(count) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  /// The number that stands for `item`'s set.
  std::size_t find(std::size_t item) {
    for (; parents_[item] != item; item = parents_[item]) parents_[item] = parents_[parents_[item]];
    return item;
  }
  void join(std::size_t a, std::size_t b) { parents_[find(a)] = find(b); }

 private:
  std::vector<std::size_t> parents_;
};

}  // namespace npuscope::passes
