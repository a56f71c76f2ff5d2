#include "kernels/hardware.hpp"

#include <algorithm>

namespace pumice::kernels {

int registers_per_thread(const Target& target, int subgroup_size) {
  if (target.software) return 256;
  switch (target.vendor) {
    case Vendor::nvidia:
      return 255;
    case Vendor::intel:
      // A subgroup has 128 registers as wide as the narrowest subgroup, so wider ones get fewer.
      // Addresses take a good part of them, as no load adds an offset for free.
      return subgroup_size > 1 ? 104 * target.min_subgroup_size / subgroup_size : 104;
    case Vendor::apple:
      return 112;
    case Vendor::arm:
    case Vendor::imagination:
      return 64;
    case Vendor::qualcomm:
      return 96;
    default:
      return 128;
  }
}

bool packs_halves(const Target& target) { return target.vendor != Vendor::intel; }

bool unrolls_steps(const Target& target) {
  return !target.software && target.vendor != Vendor::intel;
}

bool hides_waits(const Target& target, int threads, int subgroup_size, int shared_bytes) {
  if (target.vendor != Vendor::amd) return true;
  // Two SIMDs share 64 KiB, which is handed out in KiB. Each should have four subgroups.
  const int groups = 64 / std::max(1, (shared_bytes + 1023) / 1024);
  return groups * threads / std::max(subgroup_size, target.min_subgroup_size) >= 8;
}

int matrix_subgroup_size(const Target& target) {
  return target.vendor == Vendor::intel ? target.min_subgroup_size : target.subgroup_size;
}

int matrix_registers_per_thread(const Target& target) {
  return target.vendor == Vendor::amd ? 200 : registers_per_thread(target);
}

double matrix_operand_registers(const Target& target, const MatrixShape& matrix) {
  // RDNA3 keeps a copy in each half of a subgroup.
  const int copies = target.vendor == Vendor::amd ? 2 : 1;
  return copies * matrix.k * matrix.n / 2.0 / matrix_subgroup_size(target);
}

double spill_factor(const Target& target, double registers, int subgroup_size) {
  const double excess = registers / registers_per_thread(target, subgroup_size);
  return excess > 1 ? 16 * excess * excess : 1;
}

std::vector<int> subgroup_sizes(const Target& target, int threads) {
  std::vector<int> sizes;
  for (int size = target.min_subgroup_size; size <= target.max_subgroup_size; size *= 2) {
    if (size > 1 && target.fits_subgroups(size, threads)) sizes.push_back(size);
  }
  return sizes.empty() ? std::vector{1} : sizes;
}

bool has_shared_memory(const Target& target) { return target.vendor != Vendor::arm; }

}  // namespace pumice::kernels
