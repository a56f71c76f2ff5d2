#include "ir/graph/layout.hpp"

#include <algorithm>

namespace pumice {

Layout Layout::dense(DType dtype, size_t rank) {
  return {.dtype = dtype, .order = sequence(0, rank)};
}

Shape Layout::extents(const Shape& shape) const {
  Shape result;
  for (int dim : order) result.push_back(shape[dim]);
  if (padded && !result.empty()) result.back() = round_up(result.back(), 4);
  return result;
}

Shape Layout::strides(const Shape& shape) const {
  const Shape ordered = dense_strides(extents(shape));
  Shape result(shape.size());
  for (size_t i = 0; i < order.size(); ++i) result[order[i]] = ordered[i];
  return result;
}

Expr Layout::quads(const Shape& shape) const { return ceil_div(numel(extents(shape)), 4); }

Expr Layout::bytes(const Shape& shape) const {
  return quads(shape) * static_cast<int64_t>(4 * size_of(dtype));
}

Packing Layout::packing() const {
  const int from_end = order.empty() ? 0 : static_cast<int>(order.size()) - 1 - order.back();
  return from_end == 0 ? Packing::width : from_end == 1 ? Packing::height : Packing::channels;
}

int texel_bytes(DType dtype) { return std::min(4 * static_cast<int>(size_of(dtype)), 16); }

std::array<int64_t, 2> texture_extent(int64_t texels) {
  const int64_t tiles = std::max<int64_t>((texels + 31) / 32, 1);
  const int64_t across = texture_width / 4;
  return {4 * std::min(tiles, across), 8 * ((tiles + across - 1) / across)};
}

}  // namespace pumice
