#pragma once

#include <functional>

#include "ops/lower/value.hpp"

namespace pumice::ops {

/// Dimensions from the outermost in memory to the innermost. Empty means row-major.
using DimOrder = std::vector<int>;

/// What a view operator returns: how its result lies in its base, the argument "self". Lowering
/// keeps the view and applies it again after each write to the base, so its functions must capture
/// by value, and only sizes and positions: no Value, no Call.
struct View {
  using Conversion = std::function<Value(const Value&)>;

  /// Where an element of the base appears in the view.
  struct Place {
    /// Whether the view includes it at all.
    Expr inside = 1;
    /// Only used where `inside` holds.
    Index index;
  };

  /// When the result shares memory with the base, rather than being a copy.
  enum class Sharing {
    always,
    /// As `reshape` and `flatten`: when PyTorch's strides let it.
    if_strides_allow,
    /// As `contiguous`: when the base already is, in `order`.
    if_contiguous,
  };

  Shape shape;
  /// From an index of the view to that of the base.
  std::function<Index(const Index&)> source;
  /// The inverse, through which in-place operators write. Leave it empty where elements may
  /// repeat, as in `expand`: a write through the view is then refused.
  std::function<Place(const Index&)> place;
  Sharing sharing = Sharing::always;
  /// That of the copy, where it makes one.
  DimOrder order;
  /// As `as_strided`: the base is the whole flat storage behind "self"; see `Call::strided`.
  bool of_storage = false;
  /// Keeps the row-major order of all the elements. `reshape_view` and `identity_view` set it.
  bool reshapes = false;
  /// Its last dimension holds the two parts of complex numbers.
  bool is_complex = false;
  /// Where the view shows other numbers than the base holds: from the whole base to the tensor that
  /// `source` indexes, and back.
  Conversion convert;
  Conversion revert;
};

View identity_view(const Shape& shape);
/// The same elements in row-major order. The caller has required the counts to agree.
View reshape_view(const Shape& from, const Shape& to);
/// As `view(dtype)`. Only the last size may differ from the base's.
View converting_view(const Shape& shape, View::Conversion convert, View::Conversion revert);
/// The elements at `offset + dot(index, strides)` of a vector.
View strided_view(const Shape& shape, const Shape& strides, const Expr& offset);

/// The view's elements.
Value read(const View& view, const Value& base);
/// The base with `update`, broadcast and converted, in the view's place: also `slice_scatter`.
Value write(const View& view, const Value& base, const Value& update);

}  // namespace pumice::ops
