#pragma once

#include "gpu/commands.hpp"
#include "ir/graph/program.hpp"

namespace pumice::runtime {

/// Ends a submission whenever it holds enough work, as some drivers reset a device that takes long.
class Pacer {
 public:
  explicit Pacer(const Target& target);
  void before(const Kernel& kernel, std::span<const int64_t> symbols, gpu::Commands& commands);

 private:
  double budget_;
  double spent_ = 0;
};

}  // namespace pumice::runtime
