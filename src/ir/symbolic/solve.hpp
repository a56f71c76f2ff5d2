#pragma once

#include "ir/symbolic/expr.hpp"

namespace pumice {

/// Values of the symbols, each within its finite range, for which every one of these host-known
/// conditions holds. Small values are preferred. The search is cut short where the solutions, if
/// any, are a thin sliver of a vast space.
std::optional<std::vector<int64_t>> solve(const std::vector<Expr>& conditions,
                                          const std::vector<Range>& ranges);

}  // namespace pumice
