#include "ir/symbolic/shape.hpp"

#include <numeric>

#include "ir/symbolic/polynomial.hpp"

namespace pumice {

std::vector<int> sequence(size_t first, size_t end) {
  std::vector<int> numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), static_cast<int>(first));
  return numbers;
}

Shape joined(Shape a, const Shape& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Expr numel(const Shape& shape) {
  Expr count = 1;
  for (const Expr& extent : shape) count = count * extent;
  return count;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * shape[dim];
  return strides;
}

Index variables(const Shape& shape, int first) {
  Index index;
  for (const Expr& extent : shape) index.push_back(Expr::index(first++, extent));
  return index;
}

Expr dot(const Index& index, const Shape& strides) {
  Expr sum = 0;
  for (size_t dim = 0; dim < index.size(); ++dim) sum = sum + index[dim] * strides[dim];
  return join_remainders(sum);
}

Expr flatten(const Index& index, const Shape& shape) { return dot(index, dense_strides(shape)); }

Index unflatten(const Expr& position, const Shape& shape) {
  const Shape strides = dense_strides(shape);
  Index index;
  bool outermost = true;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 1) {
      index.emplace_back(0);
      continue;
    }
    const Expr steps = position / strides[dim];
    index.push_back(outermost ? steps : steps % shape[dim]);
    outermost = false;
  }
  return index;
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const Expr& extent : shape) text += (text.size() > 1 ? ", " : "") + extent.to_string();
  return text + "]";
}

}  // namespace pumice
