#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/fail.hpp"
#include "ops/lower/call.hpp"
#include "ops/lower/complex.hpp"
#include "ops/lower/view.hpp"

namespace pumice::ops {

using Result = std::variant<Value, View, Number, Complex>;

/// What an operator returns: nothing, one result, or a flat list.
struct Results {
  std::vector<Result> list;

  Results() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Results(Value value) : list{std::move(value)} {}
  Results(View view) : list{std::move(view)} {}
  Results(Number number) : list{std::move(number)} {}
  Results(Complex value) : list{std::move(value)} {}
  template <class Item>
  Results(const std::vector<Item>& items) : list(items.begin(), items.end()) {}
  // NOLINTEND(google-explicit-constructor)
};

using Operator = std::function<Results(Call&)>;
/// Takes the calls that have a complex argument. It is given the operator that takes the others.
using ComplexOperator = std::function<Results(Call&, const Operator& real)>;

/// From ATen overloads to their lowering.
///
/// `names` is a list with spaces between, such as "aten.relu aten.add.Tensor|Scalar". A name
/// without an overload means "default" and no other, so that support is never claimed by accident.
/// The in-place (`add_`), `_copy` and `out` forms follow from the entry and are not listed.
class Table {
 public:
  enum class Role {
    /// Returns new tensors or numbers, and is dropped when nothing uses them.
    pure,
    /// May return Views: of its argument "self" or "input", or one of each of its "tensors".
    view,
    /// Returns nothing, and adds requirements.
    assertion,
  };

  struct Entry {
    Operator lower;
    Role role = Role::pure;
    ComplexOperator lower_complex;
  };

  /// How an overload derives from its entry.
  enum class Form { plain, in_place, copy, out };

  struct Match {
    const Entry* entry = nullptr;
    Form form = Form::plain;
  };

  void add(std::string_view names, Operator lower, Role role = Role::pure);
  void add_view(std::string_view names, Operator lower) {
    add(names, std::move(lower), Role::view);
  }
  /// Extends every overload of these operators, which are in the table already, to complex numbers.
  void add_complex(std::string_view names, const ComplexOperator& lower);
  /// Adds an operator that reads its arguments with `complex_operand`.
  void add_real_or_complex(std::string_view names, Operator lower);
  /// Says why every overload of these operators is left out, as in "it draws random numbers".
  void refuse(std::string_view names, std::string_view reason);

  std::optional<Match> find(std::string_view op) const;
  /// Why an operator that `find` lacks is left out, or nothing.
  std::string reason(std::string_view op) const;
  std::vector<std::string> names() const;

 private:
  /// Null unless one entry serves all the overloads of `name`.
  const Entry* sole_entry(const std::string& name) const;

  std::vector<Entry> entries_;
  std::map<std::string, size_t, std::less<>> overloads_;
  std::map<std::string, std::string, std::less<>> reasons_;
};

/// The one table. Each family's file defines `void add_FAMILY(Table&)`, listed in families.cpp.
const Table& table();

}  // namespace pumice::ops
