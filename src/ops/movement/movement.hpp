#pragma once

#include "ops/lower/table.hpp"

// The views and index helpers that several families build on.
namespace pumice::ops {

/// A shape or an index with entry `dim` changed, added or left out.
Shape replaced(Shape list, int dim, const Expr& entry);
Shape inserted(Shape list, int dim, const Expr& entry);
Shape erased(Shape list, int dim);

/// `length` positions of dimension `dim`, from `start` on. The caller has required them to exist.
View slice_view(const Shape& shape, int dim, const Expr& start, const Expr& length,
                const Expr& step = 1);
View select_view(const Shape& shape, int dim, const Expr& position);
View unsqueeze_view(const Shape& shape, int dim);
/// Dimension `d` of the view is dimension `order[d]` of its base.
View permute_view(const Shape& shape, const std::vector<int>& order);
/// torch.Tensor.expand, in which a size of -1 keeps that of the base.
View expand_view(Call& c, const Shape& from, Shape shape);

/// The tensor of `shape` whose element at an index is that of `x` at `source` of the index.
Value remap(Call& call, const Value& x, const Shape& shape,
            const std::function<Index(const Index&)>& source);

/// torch.cat and torch.stack, with `dim` not negative.
Value concatenate(Call& call, const Values& parts, int dim);
Value stack(Call& call, const Values& parts, int dim);

/// A FormatError unless the list argument `name` has `count` entries.
void require_count(std::string_view name, size_t size, size_t count);

}  // namespace pumice::ops
