#pragma once

#include "ops/lower/table.hpp"

// Scans, sorting and searching, which scatters build on too.
namespace pumice::ops {

/// The running sum, product or extreme along `dim`, in the dtype of `x`.
Value scan(Call& c, Op combine, const Value& x, int dim);

/// As int32, where each element along `dim` comes from in a stable sort. NaN is the largest.
/// With a `count`, only so many from the start.
Value sorting_order(Call& call, const Value& x, int dim, bool descending = false,
                    const std::optional<Expr>& count = {});

/// `x` with its elements along `dim` taken from the positions `order`, which are in bounds.
Value reordered(Call& call, const Value& x, int dim, const Value& order);

/// For each index of `shape`, as int32, the first of `length` positions at which `holds` is false,
/// found by bisection. It must stay false from there on.
Value partition_point(Call& call, const Shape& shape, const Expr& length,
                      const std::function<Term(const Index&, const Expr&)>& holds);

}  // namespace pumice::ops
