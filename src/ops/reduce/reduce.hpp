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

/// Combines the elements along the axes with `op`, in the compute type of `x`. The epilogue sees
/// each result as a tensor of rank 0 in that type.
Value reduce_over(Call& call, Op op, const Value& x, const Axes& axes, DType dtype,
                  const Epilogue& epilogue = {});
/// In the dtype of `x`.
Value sum(Call& call, const Value& x, const Axes& axes);
Value mean(Call& call, const Value& x, const Axes& axes);
/// In two passes, and in float32 whatever `x` is.
Value variance(Call& call, const Value& x, const Axes& axes, double correction = 0);
/// The p-norm, of any order.
Value vector_norm(Call& call, const Value& x, double order, const Axes& axes);

/// The position of the first maximum or minimum along the axes, in row-major order. NaN wins.
Value arg_extreme(Call& call, Op op, const Value& x, const Axes& axes);

/// An element, and the position that argmax reports if it wins. That fits 32 bits. One that is not
/// `valid`, such as a pool's padding, never wins.
struct IndexedElement {
  Term value;
  Expr position;
  Expr valid = 1;
};
/// For each index of `shape`, the position of the extreme among the `inner` elements, as int64.
/// Of equal ones the least position wins.
Value first_extreme(Call& call, Op op, const Shape& shape, const Shape& inner,
                    const std::function<IndexedElement(const Index&, const Index&)>& element_at);

}  // namespace pumice::ops
