#pragma once

#include "ops/lower/call.hpp"
#include "ops/lower/view.hpp"

// Pumice chooses its own layouts. PyTorch's strides are followed only because they decide whether
// `reshape` and `contiguous` alias, and what `as_strided` reads.
namespace pumice::ops {

/// The order that a memory format, such as "channels_last", gives to `rank` dimensions.
DimOrder order_of_format(std::string_view format, int rank);
/// With one more dimension innermost, for the parts of complex numbers.
DimOrder order_of_pairs(DimOrder order);

/// A tensor without gaps that fills its storage from `offset` on.
Strided dense(const Shape& shape, const DimOrder& order, const Expr& offset = 0);
/// The condition under which the strides are those of `dense`.
Expr is_dense(const Shape& shape, const Shape& strides, const DimOrder& order);

/// The condition under which the view shares the memory of a base with this shape and these
/// strides. With dynamic sizes it may differ between calls: a transposed matrix is contiguous
/// whenever it has one row.
Expr shares_memory(const View& view, const Shape& shape, const Shape& strides);
/// The strides of the view, or those of its copy where it is not `shared`.
Strided strides_of(const View& view, const Shape& shape, const Strided& base, const Expr& shared);

/// Turns a view of the flat storage into a view of the dense tensor that fills that storage.
View through_storage(const View& view, const Shape& shape, const Strided& owner,
                     const DimOrder& order);

}  // namespace pumice::ops
