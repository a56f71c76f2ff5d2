#pragma once

#include <array>

#include "ir/symbolic/polynomial.hpp"
#include "shader/block.hpp"
#include "shader/resources.hpp"
#include "shader/template.hpp"

namespace pumice::shader {

/// Writes the body of one declared function. Terms are computed four components at a time, with
/// index variable 0 as the component. Indices are simplified component by component, which shows
/// where one wide access serves several components. A `mask` is the condition under which a
/// component may touch memory.
class Emitter {
 public:
  Emitter(Resources& resources, const Declaration& function)
      : resources_(resources), function_(function) {}

  std::string value(const Term& term, const Expr& mask = 1);
  /// Eight components as packed halves, or zeros where `mask`, which they share, fails.
  std::string halves(const Term& term, const Expr& mask = 1);
  /// Components must fill one quad, or be whole words of a buffer. In a quad, `active` may only
  /// turn false after component 0.
  void store(TensorId tensor, const Expr& offset, const Term& term, const Expr& active);

  const std::string& code() const { return block_.code(); }

 private:
  using Components = std::array<Expr, 4>;

  // emit_index.cpp
  std::string integer(const Expr& expr, const Expr& mask);
  std::string atom(const Atom& atom, const Expr& mask);
  std::string quotient(const std::string& dividend, const Expr& divisor);
  std::string condition(const Expr& expr, const Expr& mask = 1);
  std::string conditions(const Expr& expr, const Expr& mask = 1);
  std::string index_value(const Term& term, const Expr& mask);

  // emit_access.cpp
  std::string fetch(TensorId tensor, Unit unit, const Expr& position, const Expr& mask);
  std::string element(TensorId tensor, const Expr& offset, const Expr& mask);
  std::string load(const Term& term, const Expr& mask);
  std::string guarded(const Term& term, const Expr& mask);
  std::string branch(const std::string& type, const Expr& test,
                     const std::function<std::string(bool)>& side);
  /// As `value`, and adds the result to the check for overflow unless it is sure to fit fp16.
  std::string overflow_checked(Report::Kind overflow, const Term& term, const Expr& mask = 1);

  // emit_term.cpp
  std::string compute(const Term& term, const Expr& mask);
  std::string operand(const Term& function, const Term& term, const Expr& mask);
  std::string checked(const Term& term, const Expr& mask);

  static Components components_of(const Expr& expr);
  static bool same_in_all_components(const Expr& expr);

  Resources& resources_;
  const Declaration& function_;
  Block block_;
  /// How many guards surround the term at hand.
  int guards_ = 0;
};

/// Indices are scalars, but a `Term::result` is a vector of four. For a term that indexes by data,
/// this spells each result as a choice among its components, so that each gets its own index.
Term with_separate_components(const Term& term);

/// The GLSL type of four components of a compute type.
const char* value_type(DType type);

}  // namespace pumice::shader
