#pragma once

#include <span>
#include <vector>

#include "ir/graph/program.hpp"

namespace pumice::passes {

struct Schedule {
  /// The first and last level that bind a tensor, or -1 if none does.
  struct Use {
    int first = -1;
    int last = -1;
  };

  /// Places in `Program::kernels`. The kernels of one level need no barrier between them.
  std::vector<std::vector<int>> levels;
  /// By tensor.
  std::vector<Use> uses;
};

/// Puts each kernel in the earliest level that its dependencies allow, unless that would make the
/// live memory much larger than running the kernels in order does. `bytes` has the size of each
/// tensor, and 0 for those that take memory whatever the schedule, such as weights.
Schedule schedule(const Program& program, std::span<const int64_t> bytes);

}  // namespace pumice::passes
