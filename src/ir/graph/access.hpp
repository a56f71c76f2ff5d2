#pragma once

#include "ir/graph/graph.hpp"

// How terms walk through memory. The figures are estimates, to choose between correct plans.
namespace pumice {

/// The distinct loads of a term.
std::vector<Term> loads_of(const Term& term);

/// The indices from data in the expressions of this one term, and not of its parts. Some may
/// repeat.
std::vector<std::shared_ptr<const Atom>> data_indices_of(const Term& term);

/// Whether any part of the term, those inside indices too, is this operation.
inline bool contains(const Term& term, Op op) { return term.operations()[static_cast<size_t>(op)]; }

/// The term without the conversions to float types that it ends in.
const Term& without_rounding(const Term& term);

/// The value at typical sizes, with index variables at `indices` and data taken as zero.
int64_t estimate(const Expr& expr, const std::vector<Symbol>& symbols,
                 std::span<const int64_t> indices = {});

/// For each of the first `count` index variables: how far, in elements, the load's address moves
/// when that variable grows by one.
std::vector<double> strides_of(const Term& load, size_t count, const Shape& strides,
                               const std::vector<Symbol>& symbols);

/// Whether the term uses index variable `id`.
inline bool depends_on(const Term& term, int id) { return (term.indices() >> id & 1) != 0; }

/// Whether a reduction or matmul reads through a window that moves with the output, as in pooling.
bool slides_window(const Node& node);

/// If a score is a `select` that hides some keys with minus infinity: which argument the others
/// get.
std::optional<int> visible_side(const Term& score);

/// Whether the term only chooses among loaded elements and constants.
bool only_moves(const Term& term);

}  // namespace pumice
