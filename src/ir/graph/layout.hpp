#pragma once

#include <array>
#include <vector>

#include "ir/dtype.hpp"
#include "ir/symbolic/shape.hpp"
#include "pumice/options.hpp"

namespace pumice {

/// What a shader must know of an image of the application's, in which each pixel is a quad of
/// floats. Only an image that is written needs its format named, and some formats have no name.
enum class Pixels { none, unnamed, rgba8, rgba16f, rgba32f };

/// Where a tensor's elements lie. Either storage is an array of *quads*, four consecutive elements
/// each. Kernels write whole quads, so they need neither 8-bit nor 16-bit stores.
struct Layout {
  /// `buffer` or `texture`.
  Storage storage = Storage::buffer;
  /// As stored, which may be narrower than the tensor's own dtype.
  DType dtype = DType::float32;
  /// The dimensions from outermost to innermost. The innermost is the *packed* one.
  std::vector<int> order;
  /// The packed dimension is rounded up to whole quads. What the padding holds is undefined.
  bool padded = false;
  /// The fp16 is Pumice's choice and not the model's, so kernels report what overflows it.
  bool narrowed = false;
  /// Of a texture that is the application's image, whose pixels are the quads row by row.
  Pixels pixels = Pixels::none;

  /// Row-major in a buffer, as inputs, outputs and weights are.
  static Layout dense(DType dtype, size_t rank);

  /// The extents in `order`, padding included.
  Shape extents(const Shape& shape) const;
  /// In elements, by dimension.
  Shape strides(const Shape& shape) const;
  Expr quads(const Shape& shape) const;
  Expr bytes(const Shape& shape) const;
  Packing packing() const;
};

/// Texels are unsigned words: r32ui, rg32ui or rgba32ui, for quads of 4, 8 or 16 bytes. A quad of
/// 64-bit elements takes two texels.
int texel_bytes(DType dtype);

/// Width and height of the 2D image for `texels` texels. Consecutive texels fill tiles 4 wide and
/// 8 high, which suits tiled memory, and the tiles run in bands across `texture_width`.
/// An image that is larger in either direction serves as well.
std::array<int64_t, 2> texture_extent(int64_t texels);

/// What every device allows. Wider bands would waste more of an image's last one.
constexpr int texture_width = 4096;

}  // namespace pumice
