// Split-K across workgroups, for a result with too few tiles to fill the device and a long K. Each
// part of K becomes one more batch of the GEMM, and a reduction adds the parts in a fixed order and
// runs the epilogue. Split-K within a workgroup is the `k_slices` of each algorithm's tilings.
#include <algorithm>

#include "kernels/matmul/gemm.hpp"

namespace pumice::kernels {
namespace {

// Parts hold whole 16-byte chunks of quantised weights, and whole groups of int8 activations.
constexpr int64_t part_multiple = 32;
constexpr int64_t shortest_part = 128;
constexpr int64_t most_parts = 32;
constexpr size_t splits_offered = 3;
// With this many results for each compute unit, the largest tiles fill the device.
constexpr int64_t filling_results = int64_t{4} * 128 * 128;

}  // namespace

void offer_split_k(const Matmul& matmul, const GemmSize& size, Candidates& candidates) {
  const Context& context = matmul.context;
  const int64_t results = size.batch * size.m * size.n;
  if (!matmul.k.extent().constant() || results >= filling_results * context.target.compute_units) {
    return;
  }
  Candidates splits;
  for (int64_t parts = 2; parts <= std::min(most_parts, size.k / shortest_part); ++parts) {
    if (size.k % (parts * part_multiple) != 0) continue;
    const GemmSize part{size.batch * parts, size.m, size.n, size.k / parts};
    const auto bytes = static_cast<double>(4 * (parts + 1) * results);
    splits.push_back({.name = fmt::format("split_k/{}", parts),
                      .estimate = best_estimate(gemm_candidates(matmul, part)) +
                                  pass_nanoseconds(bytes, context.target),
                      .add =
                          [&matmul, part] {
                            add_in_parts(matmul.context.for_steps(), matmul.node, matmul.out,
                                         part.k);
                          },
                      .by_default = !context.target.software});
  }
  std::ranges::stable_sort(splits, {}, &Candidate::estimate);
  splits.resize(std::min(splits.size(), splits_offered));
  std::ranges::move(splits, std::back_inserter(candidates));
}

}  // namespace pumice::kernels
