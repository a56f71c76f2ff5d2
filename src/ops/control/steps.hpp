#pragma once

#include "ops/lower/table.hpp"

// Branches and loops that the host takes, for operators to build on. Each function that is passed
// here is called once, to lower its part.
namespace pumice::ops {

/// The results of `taken` where the one element of `condition` is not zero, else of `otherwise`.
/// They must agree in dtypes and ranks, but not in sizes.
Values branch(Call& call, const Value& condition, const std::function<Values()>& taken,
              const std::function<Values()>& otherwise);

/// What one round of a loop leaves. The carried tensors keep their dtypes and shapes.
struct Round {
  Values carried;
  /// Of a counted loop.
  Values rows;
  /// Of a while loop: whether another round follows.
  Value goes_on = false;
};
using LoopBody = std::function<Round(const Expr& round, const Values& carried)>;

/// Returns what is carried at the end. There is no round unless `enters` holds.
Values while_loop(Call& call, const Value& enters, const Values& initial, const LoopBody& body);

/// Returns what is carried after `count` rounds, and then each of the rows, stacked.
Values counted_loop(Call& call, const Expr& count, const Values& initial, const LoopBody& body);

}  // namespace pumice::ops
