#pragma once

#include "ops/lower/call.hpp"

// The graph has no complex dtype. A complex tensor is a real one with a last dimension of 2, as
// `view_as_real` shows it, which the Scope marks. Operators see its two parts.
namespace pumice::ops {

/// The parts broadcast and promote against each other. That of a real operand is the number 0.
struct Complex {
  Value real;
  Value imag = 0;
};

/// The parts along a new last dimension.
Value to_pairs(Call& call, const Complex& z);
Complex from_pairs(const Value& pairs);

/// Whether the argument is a complex tensor, number or dtype, or a list that holds one.
bool is_complex(const Scope& scope, const aten::Argument& argument);
bool is_complex(Call& call, Call::Name name);
/// Whether any argument is.
bool involves_complex(const Call& call);

/// A tensor or a number, complex or real.
Complex complex_operand(Call& call, const aten::Argument& argument);
Complex complex_operand(Call& call, Call::Name name);

}  // namespace pumice::ops
