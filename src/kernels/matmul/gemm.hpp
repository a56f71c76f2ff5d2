#pragma once

#include "kernels/matmul/matmul.hpp"

// The algorithms for a matmul with more than one row, and the cost model that ranks them.
namespace pumice::kernels {

/// The sizes to choose kernels for: exact where they are static, and else typical of their class.
struct GemmSize {
  int64_t batch;
  int64_t m;
  int64_t n;
  int64_t k;
};

/// What one workgroup does: it computes `m` by `n` results, and takes `k` of the sum in each step.
struct GemmTile {
  int m;
  int n;
  int k;
  /// Split-K within the workgroup: so many sets of threads each take a part of every step.
  int k_slices;
  int threads;
  /// Of 32 bits, per thread.
  double registers;
  /// For each k: the elements of A and B that it loads from memory, and that its threads read from
  /// shared memory.
  double loads;
  double shared_reads;
  /// The steps that wait for memory together.
  int depth = 1;
  /// What a compiler adds to `registers` if it has them to spare, by reading operands ahead.
  double eager_registers = 0;
};

/// How long one compute unit takes over each part of an algorithm, in nanoseconds.
struct GemmCosts {
  double load;
  double shared_read;
  double product;
  /// The epilogue, per result; and what each slice of K adds to that.
  double result;
  double result_per_slice;
  /// Waiting for memory, which workgroups that share a unit do at the same time.
  double wait_per_step;
  double wait_to_finish;
  double launch;
};

extern const GemmCosts fp32_gemm_costs;
extern const GemmCosts fp16_gemm_costs;
extern const GemmCosts int8_gemm_costs;
extern const GemmCosts coopmat_gemm_costs;
extern const GemmCosts coopmat_conv_costs;
extern const GemmCosts coopmat_int8_gemm_costs;

/// The candidate with its `estimate` and its `work`.
Candidate estimated(Candidate candidate, const GemmTile& tile, const GemmCosts& costs,
                    const GemmSize& size, const Target& target);
/// Of one more dispatch, which does little but move these bytes.
double pass_nanoseconds(double bytes, const Target& target);

GemmSize size_of_gemm(const Matmul& matmul);
std::string gemm_problem(const Matmul& matmul, const GemmSize& size);
void add_gemm(const Matmul& matmul);

/// Every way to compute the matmul in one pass over K, with estimates for `size`.
Candidates gemm_candidates(const Matmul& matmul, const GemmSize& size);
/// The estimate of the default among them.
double best_estimate(const Candidates& candidates);

// Each appends those of its variants that suit the problem and the device.
void offer_tiled_gemm(const Matmul& matmul, const GemmSize& size, Candidates& candidates);
void offer_direct_gemm(const Matmul& matmul, const GemmSize& size, Candidates& candidates);
void offer_coopmat_gemm(const Matmul& matmul, const GemmSize& size, Candidates& candidates);
void offer_coopmat_conv(const Matmul& matmul, const GemmSize& size, Candidates& candidates);
void offer_coopmat_int8_gemm(const Matmul& matmul, const GemmSize& size, Candidates& candidates);
/// Not for a matmul, but for a reduction over `of_pair`, in which results 1 and 2 stand for A and
/// B.
void offer_pairwise(const Matmul& matmul, const GemmSize& size, const Term& of_pair,
                    Candidates& candidates);
void offer_split_k(const Matmul& matmul, const GemmSize& size, Candidates& candidates);
void offer_winograd(const Matmul& matmul, const GemmSize& size, Candidates& candidates);

}  // namespace pumice::kernels
