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
};

/// How fast one compute unit runs an algorithm. Times are in nanoseconds.
struct GemmRates {
  /// 32-bit registers that an element of an operand takes on its way to shared memory.
  double registers_per_element;
  double elements_loaded_per_ns;
  double products_per_ns;
  /// The epilogue, per result; and what each slice of K adds to that.
  double per_result;
  double per_result_and_slice;
  /// Waiting for memory, which workgroups that share a unit do at the same time.
  double wait_per_step;
  double wait_to_finish;
};

extern const GemmRates fp32_rates;
extern const GemmRates coopmat_rates;

double gemm_nanoseconds(const GemmTile& tile, const GemmRates& rates, const GemmSize& size,
                        const Target& target);

// Each appends those of its tilings that suit the problem and the device.
void offer_tiled_gemm(const Matmul& matmul, const GemmSize& size, Candidates& candidates);
void offer_coopmat_gemm(const Matmul& matmul, const GemmSize& size, Candidates& candidates);

}  // namespace pumice::kernels
