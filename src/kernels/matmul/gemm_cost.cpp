// The cost model of the GEMM kernels. Only the order of its estimates matters, and a tuning on the
// device overrides it.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "kernels/hardware.hpp"
#include "kernels/matmul/gemm.hpp"

namespace pumice::kernels {

// bench/fit.py fits these to the problems of bench/problems.py. They are from an H100.
const GemmCosts fp32_gemm_costs{0.0153, 0.000826, 0.00508, 0.26, 0.0764, 401, 0, 7840};
const GemmCosts fp16_gemm_costs{0.00765, 0, 0.00415, 0.0907, 0.0381, 311, 471, 8920};
const GemmCosts int8_gemm_costs{0, 0, 0.00278, 0.252, 0.00526, 627, 0, 6540};
const GemmCosts coopmat_gemm_costs{0.00677, 0.000787, 0.000348, 0.0528, 0.129, 656, 0, 4980};
const GemmCosts coopmat_conv_costs{0, 0.00799, 0.000279, 0.137, 0, 833, 0, 7690};
const GemmCosts coopmat_int8_gemm_costs{0.00656, 0, 0.000758, 0.144, 0, 608, 0, 5890};

namespace {

// The share of a step's wait that remains with the operands of two steps on their way.
constexpr double deep_wait = 0.6;
constexpr double dispatch_nanoseconds = 3000;
constexpr double bytes_per_unit_and_nanosecond = 18;

// How much of each part of `GemmCosts` falls to the busiest compute unit.
std::vector<double> work_of(const GemmTile& tile, const GemmSize& size, const Target& target) {
  const auto tiles = [](int64_t extent, int length) {
    return std::ceil(static_cast<double>(extent) / length);
  };
  const double groups =
      static_cast<double>(size.batch) * tiles(size.m, tile.m) * tiles(size.n, tile.n);
  const double per_unit = std::ceil(groups / target.compute_units);
  const double spare = std::max(registers_per_thread(target) - tile.registers, 0.0);
  const double registers = tile.registers + std::min(tile.eager_registers, spare);
  const double together =
      std::max(1.0, std::floor(registers_per_unit / (registers * tile.threads)));
  const double rounds = std::ceil(per_unit / together);
  const double steps = tiles(size.k, tile.k);
  const double k = per_unit * steps * tile.k;
  const double results = tile.m * tile.n;
  return {k * tile.loads,
          k * tile.shared_reads,
          k * results,
          per_unit * results,
          per_unit * results * tile.k_slices,
          rounds * steps * (tile.depth > 1 ? deep_wait : 1),
          rounds,
          1};
}

}  // namespace

Candidate estimated(Candidate candidate, const GemmTile& tile, const GemmCosts& costs,
                    const GemmSize& size, const Target& target) {
  const std::array each{costs.load,
                        costs.shared_read,
                        costs.product,
                        costs.result,
                        costs.result_per_slice,
                        costs.wait_per_step,
                        costs.wait_to_finish,
                        costs.launch};
  candidate.work = work_of(tile, size, target);
  candidate.estimate = std::inner_product(each.begin(), each.end(), candidate.work.begin(), 0.0) *
                       spill_factor(target, tile.registers);
  return candidate;
}

double pass_nanoseconds(double bytes, const Target& target) {
  return dispatch_nanoseconds + bytes / (bytes_per_unit_and_nanosecond * target.compute_units);
}

}  // namespace pumice::kernels
