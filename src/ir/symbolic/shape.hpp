#pragma once

#include <string>
#include <vector>

#include "ir/symbolic/expr.hpp"

namespace pumice {

/// The extent of each dimension.
using Shape = std::vector<Expr>;
/// One coordinate per dimension.
using Index = std::vector<Expr>;

/// first, first + 1, ... up to but without `end`.
std::vector<int> sequence(size_t first, size_t end);

/// One list of extents or coordinates after another.
Shape joined(Shape a, const Shape& b);
Expr numel(const Shape& shape);
/// Row-major strides.
Shape dense_strides(const Shape& shape);
/// The index variables `first`, `first + 1`, ... running over `shape`.
Index variables(const Shape& shape, int first = 0);
/// The sum of coordinates times strides, with split coordinates joined again.
Expr dot(const Index& index, const Shape& strides);
/// The row-major position of `index`, and back.
Expr flatten(const Index& index, const Shape& shape);
Index unflatten(const Expr& position, const Shape& shape);
/// As in "[1, s0, 224]".
std::string to_string(const Shape& shape);

}  // namespace pumice
