#pragma once

#include <map>
#include <optional>
#include <vector>

#include "formats/pte/flat.hpp"

// Finds `cond`, `scan` and `map` again in the jumps that ExecuTorch's exporter makes of them.
namespace pumice::formats::pte {

/// The instructions from `begin` up to but without `end`.
struct Stretch {
  size_t begin = 0;
  size_t end = 0;
};

/// Each branch ends in moves of its results to the same values.
struct Branch {
  int64_t condition = 0;
  Stretch taken;
  Stretch otherwise;
};

/// A loop over the rows of some tensors. All numbers are places among the method's values.
struct Loop {
  struct Carried {
    int64_t variable = 0;
    int64_t initial = 0;
    int64_t next = 0;
  };
  /// A tensor, and its row in one round.
  struct Rows {
    int64_t whole = 0;
    int64_t row = 0;
  };

  std::vector<Carried> carried;
  std::vector<Rows> inputs;
  std::vector<Rows> outputs;
  Stretch body;
  /// Of all its instructions.
  size_t end = 0;
};

class Jumps {
 public:
  Jumps(const fb::Method& method, const fb::Chain& chain);

  size_t size() const { return instructions_.size(); }
  const fb::Instruction& operator[](size_t position) const { return *instructions_[position]; }

  /// What starts with the first instruction of `within`. It must end there too.
  std::optional<Branch> branch_at(Stretch within) const;
  const Loop* loop_at(Stretch within) const;

 private:
  /// The arguments, if the instruction calls this kernel with at least `count`.
  std::optional<std::vector<int64_t>> call_of(size_t position, std::string_view kernel,
                                              size_t count) const;
  void add_loop(size_t start, size_t jump);

  const fb::Method& method_;
  std::vector<const fb::Instruction*> instructions_;
  /// By their first instruction.
  std::map<size_t, Loop> loops_;
};

}  // namespace pumice::formats::pte
