// The cost model of the GEMM kernels. Only the order of its estimates matters, and a tuning on the
// device overrides it.
#include <algorithm>
#include <cmath>

#include "kernels/matmul/gemm.hpp"

namespace pumice::kernels {

// Least-squares fits to convolutions and matmuls on an H100.
const GemmRates fp32_rates{.registers_per_element = 1,
                           .elements_loaded_per_ns = 27.9,
                           .products_per_ns = 211,
                           .per_result = 0.269,
                           .per_result_and_slice = 0.018,
                           .wait_per_step = 354,
                           .wait_to_finish = 2423};
const GemmRates coopmat_rates{.registers_per_element = 0.5,
                              .elements_loaded_per_ns = 32.3,
                              .products_per_ns = 5050,
                              .per_result = 0.061,
                              .per_result_and_slice = 0.113,
                              .wait_per_step = 489,
                              .wait_to_finish = 707};

double gemm_nanoseconds(const GemmTile& tile, const GemmRates& rates, const GemmSize& size,
                        const Target& target) {
  constexpr double registers_per_unit = 65536;
  constexpr int other_registers_per_thread = 48;
  const auto tiles = [](int64_t extent, int length) {
    return std::ceil(static_cast<double>(extent) / length);
  };
  const double results = tile.m * tile.n;
  const double loaded = (tile.m + tile.n) * tile.k;
  const double steps = tiles(size.k, tile.k);
  const double busy =
      steps * (loaded / rates.elements_loaded_per_ns + results * tile.k / rates.products_per_ns) +
      results * (rates.per_result + rates.per_result_and_slice * tile.k_slices);
  const double waiting = steps * rates.wait_per_step + rates.wait_to_finish;

  const double groups =
      static_cast<double>(size.batch) * tiles(size.m, tile.m) * tiles(size.n, tile.n);
  const double per_unit = std::ceil(groups / target.compute_units);
  const double registers = results * tile.k_slices + loaded * rates.registers_per_element +
                           other_registers_per_thread * tile.threads;
  const double together = std::max(1.0, std::floor(registers_per_unit / registers));
  return per_unit * busy + std::ceil(per_unit / together) * waiting;
}

}  // namespace pumice::kernels
