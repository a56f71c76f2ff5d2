#pragma once

#include "ops/lower/table.hpp"

// Scans, sorting and searching, which scatters build on too.
namespace pumice::ops {

/// The running fold along `dim`, in the dtype of `x`.
Value scan(Call& c, Op fold, const Value& x, int dim);

/// As int32, where each element along `dim` comes from in a stable sort. NaN is the largest.
Value sorting_order(Call& call, const Value& x, int dim, bool descending = false);

/// `x` with its elements along `dim` taken from the positions `order`, which are in bounds.
Value reordered(Call& call, const Value& x, int dim, const Value& order);

/// For each index of `shape`, as int32, how many of `length` steps pass `holds`, which must pass
/// all steps before one that it passes.
Value count_while(Call& call, const Shape& shape, const Expr& length,
                  const std::function<Term(const Index&, const Expr&)>& holds);

}  // namespace pumice::ops
