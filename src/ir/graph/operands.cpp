#include "ir/graph/operands.hpp"

#include <algorithm>

#include "ir/fail.hpp"

namespace pumice {

Operands::Operands(std::initializer_list<std::pair<Role, Term>> operands) {
  for (const auto& [role, term] : operands) set(role, term);
}

bool Operands::has(Role role) const { return std::ranges::find(roles_, role) != roles_.end(); }

const Term& Operands::operator[](Role role) const {
  const auto found = std::ranges::find(roles_, role);
  if (found == roles_.end()) fail<Error>("a node has no operand of role {}", int(role));
  return terms_[found - roles_.begin()];
}

void Operands::set(Role role, Term term) {
  if (const auto found = std::ranges::find(roles_, role); found != roles_.end()) {
    terms_[found - roles_.begin()] = std::move(term);
    return;
  }
  roles_.push_back(role);
  terms_.push_back(std::move(term));
}

}  // namespace pumice
