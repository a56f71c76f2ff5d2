#pragma once

#include "gpu/commands.hpp"
#include "ir/graph/program.hpp"

namespace pumice::runtime {

/// Host memory in which a program's kernels raise the flags of their `Shader::reports`. Each kernel
/// has a range to itself, so that the kernels of one level share nothing that they write.
class Reports {
 public:
  Reports(const std::shared_ptr<gpu::Context>& context, const Program& program);

  gpu::Descriptor descriptor(int kernel) const { return {.texels = &views_[kernel]}; }
  bool can_overflow() const { return can_overflow_; }
  /// All the flags, with zeros between them. Empty if there are none.
  const gpu::Buffer& buffer() const { return buffer_; }

  /// Before a run: lowers the flags that an earlier one may have raised.
  void prepare();
  void lower();
  /// After a run.
  bool any_raised() const;
  /// After a run: the overflows, in order of execution. Where there are none, a bad index is an
  /// InputError that quotes its entry in `faults`. An overflow may be what made an index bad.
  std::vector<Overflow> read(std::span<const std::string> faults);

 private:
  struct Flag {
    int64_t offset = 0;
    Report report;
    NodeId node = 0;
  };

  bool is_raised(const Flag& flag) const;

  std::vector<Flag> flags_;
  gpu::Buffer buffer_;
  /// By kernel.
  std::vector<gpu::TexelView> views_;
  bool can_overflow_ = false;
  /// The flags have been seen to be down since the last run.
  bool is_clear_ = false;
};

}  // namespace pumice::runtime
