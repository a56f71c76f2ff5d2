#include "ir/target.hpp"

#include <algorithm>
#include <bit>

namespace pumice {

Tier Needs::tier() const {
  if (features.has(Feature::matrices)) return Tier::matrix;
  return subgroup_size > 1 || !features.empty() ? Tier::subgroup : Tier::baseline;
}

bool Target::fits_subgroups(int size, int threads) const {
  return has_subgroups() && size >= min_subgroup_size && size <= max_subgroup_size &&
         std::has_single_bit(unsigned(size)) && threads % size == 0 &&
         threads / size <= max_subgroups;
}

Tier Target::tier() const {
  if (has(Feature::matrices)) return Tier::matrix;
  return has_subgroups() ? Tier::subgroup : Tier::baseline;
}

Target Target::capped(Tier tier) const {
  if (tier == Tier::automatic || tier >= Tier::matrix) return *this;
  Target target = tier == Tier::baseline ? with_subgroups(1) : *this;
  target.features.remove(Feature::matrices);
  target.matrix_shapes.clear();
  if (tier == Tier::baseline) {
    target.features = {};
    target.fast_integer_dot = false;
  }
  return target;
}

Target Target::with_subgroups(int size) const {
  Target target = *this;
  target.subgroup_size = target.min_subgroup_size = target.max_subgroup_size = size;
  target.max_subgroups = size == 1 ? 1 : std::max(1, max_invocations / size);
  return target;
}

int64_t Target::piece_bytes() const {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(binding_bytes)));
}

}  // namespace pumice
