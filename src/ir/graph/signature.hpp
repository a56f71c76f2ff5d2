#pragma once

#include <string>
#include <vector>

#include "ir/dtype.hpp"
#include "ir/symbolic/shape.hpp"

namespace pumice {

/// An integer that each call supplies: a dynamic size, or the value of an integer input.
struct Symbol {
  std::string name;
  /// What calls may give. A recorded lower bound of 2 or less on a size is already relaxed to 0.
  Range range;
  /// A value within range to plan for at load, and to benchmark with.
  int64_t typical = 1;
};

/// One input or output of a model.
struct Port {
  std::string name;
  DType dtype = DType::float32;
  /// An input's sizes are constants or `a * symbol + b`, so that a call can solve for the symbols.
  Shape shape;
  /// A plain Python number in the source model. It travels as a tensor of rank 0.
  bool is_number = false;
  /// Inputs: the host reads this one-element integer, which must equal `value`. That is a symbol,
  /// which it thereby sets, or a constant that the export fixed.
  std::optional<Expr> value;
};

}  // namespace pumice
