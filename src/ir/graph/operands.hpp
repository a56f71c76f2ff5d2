#pragma once

#include <initializer_list>
#include <utility>
#include <vector>

#include "ir/symbolic/term.hpp"

namespace pumice {

/// What an operand is to its primitive. `Kind` says which primitive has which.
enum class Role {
  element,
  step_limit,
  lhs,
  rhs,
  query,
  key,
  value,
  score,
  key_start,
  key_limit,
  open_limit,
};

/// A primitive's operands, by role. As a range, it is their terms.
class Operands {
 public:
  Operands() = default;
  Operands(std::initializer_list<std::pair<Role, Term>> operands);

  bool has(Role role) const;
  /// It is an Error if there is no such operand.
  const Term& operator[](Role role) const;
  /// Adds or replaces one.
  void set(Role role, Term term);
  const std::vector<Role>& roles() const { return roles_; }

  bool empty() const { return terms_.empty(); }
  auto begin() const { return terms_.begin(); }
  auto end() const { return terms_.end(); }
  auto begin() { return terms_.begin(); }
  auto end() { return terms_.end(); }

 private:
  std::vector<Role> roles_;
  std::vector<Term> terms_;
};

}  // namespace pumice
