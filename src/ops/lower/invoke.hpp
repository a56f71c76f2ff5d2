#pragma once

#include "ops/lower/table.hpp"

namespace pumice::ops {

struct Operand {
  std::string name;
  /// A tensor that the caller has made, or anything that a file could pass.
  std::variant<Value, aten::Argument> value;
};

/// The caller's own argument `name`, to hand on as it is.
Operand forwarded(Call& call, const std::string& name);

/// Lowers the table's `op`, which returns one new tensor, as a part of `call`.
Value invoke(Call& call, const std::string& op, const std::vector<Operand>& operands);

}  // namespace pumice::ops
