#pragma once

#include "ops/lower/table.hpp"

namespace pumice::ops {

/// The true elements of a mask, in row-major order: a scan counts them, and a search finds each.
struct Compaction {
  /// As an int32 vector: how many are true up to each element, itself included.
  Value running_count;
  Expr count;

  /// The host reads the count, once for each mask.
  static Compaction of(Call& call, const Value& mask);
  /// For a count that the caller chooses. Positions beyond the true ones are the mask's size.
  static Compaction padded(Call& call, const Value& mask, const Expr& count);

  /// As an int32 vector: where each lies in the flattened mask.
  Value positions(Call& call) const;
  /// For each dimension of the mask's `shape`, an int64 vector.
  Values coordinates(Call& call, const Shape& shape) const;
};

/// A size that the GPU computes, as an integer of at most `most`.
Expr read_size(Call& call, const Value& size, const Expr& most);

}  // namespace pumice::ops
