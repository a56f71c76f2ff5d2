#include "passes/schedule.hpp"

#include <algorithm>

#include "passes/memory.hpp"

namespace pumice::passes {
namespace {

// Moving a kernel further back than this saves no barrier, and makes scheduling quadratic.
constexpr int most_levels_back = 64;

struct Access {
  TensorId tensor = 0;
  bool written = false;
};

/// The tensors that a kernel binds, each once.
std::vector<Access> accesses_of(const Kernel& kernel) {
  std::vector<Access> accesses;
  for (const Binding& binding : kernel.shader.bindings) {
    if (binding.tensor < 0) continue;
    const auto known = std::ranges::find(accesses, binding.tensor, &Access::tensor);
    if (known == accesses.end()) {
      accesses.push_back({binding.tensor, binding.written});
    } else {
      known->written |= binding.written;
    }
  }
  return accesses;
}

/// Each tensor's life if every kernel has a level to itself.
std::vector<Lifetime> lives_in_order(const Program& program, std::span<const int64_t> bytes) {
  std::vector<Lifetime> lives(bytes.size());
  std::vector<bool> seen(bytes.size());
  for (int k = 0; k < int(program.kernels.size()); ++k) {
    for (const Access& access : accesses_of(program.kernels[k])) {
      if (!seen[access.tensor]) lives[access.tensor] = {bytes[access.tensor], k, k};
      seen[access.tensor] = true;
      lives[access.tensor].last = k;
    }
  }
  return lives;
}

}  // namespace

Schedule schedule(const Program& program, std::span<const int64_t> bytes) {
  const std::vector<Lifetime> in_order = lives_in_order(program, bytes);
  const int64_t peak = live_peak(in_order);
  const int64_t budget = std::max<int64_t>(peak + peak / 10, 64 << 10);

  Schedule result{.uses = std::vector<Schedule::Use>(bytes.size())};
  std::vector<int> last_write(bytes.size(), -1);
  // The bytes live at each level, counting a tensor as live for ever while kernels remain that
  // bind it. The last entry is for a level that has not begun, where any kernel fits.
  std::vector<int64_t> live(1);
  for (int k = 0; k < int(program.kernels.size()); ++k) {
    const std::vector<Access> accesses = accesses_of(program.kernels[k]);
    const int fresh = int(result.levels.size());
    int earliest = std::max(0, fresh - most_levels_back);
    int64_t new_bytes = 0;
    for (const auto [tensor, written] : accesses) {
      earliest = std::max(earliest, 1 + (written ? result.uses[tensor].last : last_write[tensor]));
      if (in_order[tensor].first == k) new_bytes += bytes[tensor];
    }
    int level = fresh;
    while (level > earliest && (new_bytes == 0 || live[level - 1] + new_bytes <= budget)) --level;
    if (level == fresh) {
      result.levels.emplace_back();
      live.push_back(live.back());
    }
    result.levels[level].push_back(k);

    for (size_t l = level; l < live.size(); ++l) live[l] += new_bytes;
    for (const auto [tensor, written] : accesses) {
      Schedule::Use& use = result.uses[tensor];
      use.first = use.first < 0 ? level : std::min(use.first, level);
      use.last = std::max(use.last, level);
      if (written) last_write[tensor] = level;
      if (in_order[tensor].last != k) continue;
      for (size_t l = use.last + 1; l < live.size(); ++l) live[l] -= bytes[tensor];
    }
  }
  return result;
}

}  // namespace pumice::passes
