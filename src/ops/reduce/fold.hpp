#pragma once

#include "ops/lower/table.hpp"

// Reductions that several families build on.
namespace pumice::ops {

/// The dimensions to reduce, and whether they stay with size 1.
struct Axes {
  std::vector<int> dims;
  bool keep = false;

  /// Dimensions `first` to the last.
  static Axes from(int first, const Value& x, bool keep = false);
  static Axes all(const Value& x) { return from(0, x); }
  /// The arguments "dim" and "keepdim". No dimension means all.
  static Axes of(Call& call, const Value& x);

  /// How many elements go into each result.
  Expr count(const Value& x) const;
};

/// What a reduction's node makes of the folded value, which it sees as a tensor of rank 0.
using Ending = std::function<Value(const Value&)>;

/// Folds in the compute type of `x`, which is also the type that `ending` sees.
Value fold(Call& call, Op op, const Value& x, const Axes& axes, DType dtype,
           const Ending& ending = {});
/// In the dtype of `x`.
Value sum(Call& call, const Value& x, const Axes& axes);
Value mean(Call& call, const Value& x, const Axes& axes);
/// In two passes, and in float32 whatever `x` is.
Value variance(Call& call, const Value& x, const Axes& axes, double correction = 0);
/// The p-norm, of any order.
Value vector_norm(Call& call, const Value& x, double order, const Axes& axes);

/// The position of the first maximum or minimum along the axes, in row-major order. NaN wins.
Value arg_extreme(Call& call, Op op, const Value& x, const Axes& axes);

/// An element that may be the extreme. Its `position` is host sized, and not negative if `valid`.
struct Candidate {
  Term value;
  Expr position;
  Expr valid = 1;
};
/// The least position among the extreme candidates, as int64.
Value first_extreme(Call& call, Op op, const Shape& shape, const Shape& inner,
                    const std::function<Candidate(const Index&, const Index&)>& candidate);

}  // namespace pumice::ops
