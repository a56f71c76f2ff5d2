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
// A norm loads all the parts of an element at once.
constexpr int64_t most_open_parts = 8;

// The reduction of the parts, written out.
Term as_formula(const Node& sum) {
  Term total = 0.0;
  for (int64_t part = 0; part < sum.inner[0].offset(); ++part) {
    const Term term = substitute(sum.operands[Role::element], joined(variables(sum.shape), {part}));
    total = part == 0 ? term : total + term;
  }
  return replace(sum.body, Term::result(DType::float32), total);
}

void add_split(const Matmul& matmul, int64_t length, bool leaves_open) {
  const Context steps = matmul.context.for_steps();
  const Node sum = add_partial_results(steps, matmul.node, matmul.out, length);
  if (leaves_open) {
    matmul.context.open_sum->formula = as_formula(sum);
  } else {
    add_node(steps, sum, matmul.out);
  }
}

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
    const bool leaves_open =
        context.open_sum != nullptr && matmul.out == context.current && parts <= most_open_parts;
    // A map beside the norm saves the barrier, but not the launch.
    const double saved = !leaves_open ? 0 : context.open_sum->is_stored ? 0.4 : 1;
    splits.push_back(
        {.name = fmt::format("split_k/{}", parts),
         .estimate = best_estimate(gemm_candidates(matmul, part)) +
                     pass_nanoseconds(bytes, context.target) -
                     saved * pass_nanoseconds(0, context.target),
         .add = [&matmul, part, leaves_open] { add_split(matmul, part.k, leaves_open); },
         .by_default = !context.target.software});
  }
  std::ranges::stable_sort(splits, {}, &Candidate::estimate);
  splits.resize(std::min(splits.size(), splits_offered));
  std::ranges::move(splits, std::back_inserter(candidates));
}

}  // namespace pumice::kernels
