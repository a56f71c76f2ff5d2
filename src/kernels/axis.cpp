#include "kernels/axis.hpp"

#include <algorithm>
#include <cmath>

#include "shader/builder.hpp"

namespace pumice::kernels {
namespace {

Shape walked_sizes(const Axis& axis) {
  Shape sizes = axis.sizes;
  if (axis.padded && !sizes.empty()) sizes.back() = round_up(sizes.back(), 4);
  return sizes;
}

}  // namespace

Axis Axis::of(std::vector<int> dims, const Shape& domain, bool padded) {
  Shape sizes;
  for (int dim : dims) sizes.push_back(domain[dim]);
  return {std::move(dims), std::move(sizes), padded};
}

Expr Axis::extent() const { return numel(walked_sizes(*this)); }

Expr Axis::place(const Expr& position, Index& index) const {
  const Index coordinates = unflatten(position, walked_sizes(*this));
  for (size_t i = 0; i < dims.size(); ++i) index[dims[i]] = coordinates[i];
  const Expr inside = less(position, extent());
  return padded && !dims.empty() ? both(inside, less(coordinates.back(), sizes.back())) : inside;
}

void sort_by_stride(std::vector<int>& dims, const std::vector<double>& strides) {
  auto reach = [&](int dim) { return strides[dim] == 0 ? INFINITY : strides[dim]; };
  std::ranges::stable_sort(dims, std::greater{}, reach);
}

Quad::Quad(const TensorPlan& tensor, int64_t first, const Expr& count)
    : count(count),
      offset(4 * (first + shader::argument(0, count)) + shader::component()),
      index(tensor.shape.size()),
      active(
          Axis::of(tensor.layout.order, tensor.shape, tensor.layout.padded).place(offset, index)) {}

Term masked(const Term& term, const Index& index, const Expr& active, const Term& otherwise) {
  return guard(active, substitute(term, index), otherwise);
}

Term masked(const Term& term, const Index& index, const Expr& active) {
  return masked(term, index, active, Term::constant(0, term.type()));
}

Expr offset_in(const TensorPlan& tensor, Index index) {
  index.resize(tensor.shape.size());
  return tensor.offset(index);
}

}  // namespace pumice::kernels
