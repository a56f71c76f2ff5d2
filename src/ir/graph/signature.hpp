#pragma once

#include <string>
#include <vector>

#include "ir/dtype.hpp"
#include "ir/graph/layout.hpp"
#include "ir/symbolic/shape.hpp"

namespace pumice {

/// An integer that each call supplies: a dynamic size, the value of an integer input, or one that a
/// host step sets.
struct Symbol {
  std::string name;
  /// What calls may give. A recorded lower bound of 2 or less on a size is already relaxed to 0.
  Range range;
  /// A value within range to plan for at load, and to benchmark with.
  int64_t typical = 1;
};

/// A host-known condition that each call must meet, or end in an InputError.
struct Requirement {
  Expr condition;
  /// Each "{}" stands for the next of `values`.
  std::string message;
  std::vector<Expr> values;
  /// A guard that the export may have recorded for no reason of the model's. `Options::guards` says
  /// whether failing it is an error or a warning.
  bool origin_unknown = false;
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
  /// Of a port that is an image of the application's, and so [1, height, width, 4] in float32.
  Pixels pixels = Pixels::none;
  int image_format = 0;
};

}  // namespace pumice
