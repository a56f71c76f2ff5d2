#include "ir/graph/program.hpp"

#include <algorithm>

namespace pumice {

bool ShapeClass::holds(const Expr& condition) {
  const bool answer = condition.evaluate(symbols_) != 0;
  const Expr fact = answer ? condition : negate(condition);
  if (!fact.constant() && std::ranges::find(conditions_, fact) == conditions_.end()) {
    conditions_.push_back(fact);
  }
  return answer;
}

int64_t ShapeClass::bucket(const Expr& size, int64_t base, int64_t cap) {
  int64_t bound = 1;
  while (bound < cap && !holds(less_equal(size, bound))) bound *= base;
  return std::min(bound, cap);
}

bool ShapeClass::contains(std::span<const int64_t> symbols) const {
  return std::ranges::all_of(conditions_, [&](const Expr& fact) { return fact.evaluate(symbols); });
}

}  // namespace pumice
