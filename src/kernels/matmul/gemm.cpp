// Gathers the candidates for a matmul with more than one row.
#include "kernels/matmul/gemm.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/matmul/window.hpp"

namespace pumice::kernels {

GemmSize size_of_gemm(const Matmul& matmul) {
  const Context& context = matmul.context;
  return {context.estimate(matmul.batch.extent()), context.class_size(matmul.m.extent()),
          context.class_size(matmul.n.extent()), context.estimate(matmul.k.extent())};
}

std::string gemm_problem(const Matmul& matmul, const GemmSize& size) {
  const Context& context = matmul.context;
  const auto operand = [&](const Term& term, const Axis& side) {
    return format_of(context, term) + (matmul.is_transposed(term, side) ? "'" : "");
  };
  const auto window = Window::of(matmul);
  return fmt::format("{} {}x{}x{}x{}{} {} {}>{}{}", matmul.kind(), size.batch, size.m, size.n,
                     size.k, window ? " " + window->name(context) : "", operand(matmul.a, matmul.m),
                     operand(matmul.b, matmul.n), format_of(context, matmul.out),
                     context.arithmetic_of(matmul.node));
}

Candidates gemm_candidates(const Matmul& matmul, const GemmSize& size) {
  Candidates candidates;
  offer_tiled_gemm(matmul, size, candidates);
  offer_direct_gemm(matmul, size, candidates);
  const size_t without_matrix_cores = candidates.size();
  offer_coopmat_gemm(matmul, size, candidates);
  offer_coopmat_conv(matmul, size, candidates);
  offer_coopmat_int8_gemm(matmul, size, candidates);
  if (candidates.size() > without_matrix_cores) {
    for (size_t i = 0; i < without_matrix_cores; ++i) candidates[i].by_default = false;
  }
  return candidates;
}

double best_estimate(const Candidates& candidates) {
  double best = INFINITY;
  for (const Candidate& candidate : candidates) {
    if (candidate.by_default) best = std::min(best, candidate.estimate);
  }
  return best;
}

void add_gemm(const Matmul& matmul) {
  const Context& context = matmul.context;
  const GemmSize size = size_of_gemm(matmul);
  Candidates candidates = gemm_candidates(matmul, size);
  if (!context.is_step) {
    offer_split_k(matmul, size, candidates);
    offer_winograd(matmul, size, candidates);
  }
  add_chosen(context, gemm_problem(matmul, size), std::move(candidates));
}

}  // namespace pumice::kernels
