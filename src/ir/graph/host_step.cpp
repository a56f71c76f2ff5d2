#include "ir/graph/host_step.hpp"

#include "ir/symbolic/polynomial.hpp"

namespace pumice {

void for_each_step(const std::vector<HostStep>& steps,
                   const std::function<void(const HostStep&)>& visitor) {
  for (const HostStep& step : steps) {
    visitor(step);
    for_each_step(step.body, visitor);
    for_each_step(step.otherwise, visitor);
  }
}

void collect_symbols(const Expr& expr, std::set<int>& symbols) {
  for (const Monomial& monomial : expr.monomials()) {
    for (const auto& atom : monomial.factors) {
      if (atom->kind == Atom::Kind::symbol) symbols.insert(atom->id);
      for (const Expr& argument : atom->args) collect_symbols(argument, symbols);
    }
  }
}

}  // namespace pumice
