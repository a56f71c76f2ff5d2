#include "runtime/plan/pacer.hpp"

#include <algorithm>

namespace pumice::runtime {

// A compute unit of a phone does about 10 GFLOP/s, which makes this well under a second there.
// On an H100 it is a few milliseconds, far more than a submission costs. A software device has
// no watchdog, but is so slow that a user would wait long for Ctrl-C.
Pacer::Pacer(const Target& target) : budget_(target.software ? 5e8 : 4e9 * target.compute_units) {}

void Pacer::before(const Kernel& kernel, std::span<const int64_t> symbols,
                   gpu::Commands& commands) {
  constexpr double flops_per_byte = 16;
  const double cost = std::max(double(kernel.flops.evaluate(symbols)),
                               double(kernel.bytes.evaluate(symbols)) * flops_per_byte);
  if (spent_ > 0 && spent_ + cost > budget_) {
    commands.split();
    spent_ = 0;
  }
  spent_ += cost;
}

}  // namespace pumice::runtime
