#pragma once

#include <optional>
#include <vector>

#include "ops/lower/table.hpp"

// Tensors of indices.
namespace pumice::ops {

/// The element `index` as a position in [0, size). One outside it ends the call in an InputError
/// that quotes `fault`. With `from_end`, negative ones count from the end.
Expr checked_position(const Term& index, const Expr& size, int fault, bool from_end);

/// Like `x.at(place)`, for a `place` that holds checked positions.
Term checked_element(const Value& x, const Index& place);

/// Like `remap`, for a `source` that holds checked positions.
Value gathered(Call& call, const Value& x, const Shape& shape,
               const std::function<Index(const Index&)>& source);

/// A FormatError unless `x` holds integers.
void require_indices(const Value& x);

/// The integers or bools of `x` in row-major order, if they are known at load.
std::optional<std::vector<int64_t>> constant_elements(Call& call, const Value& x);

/// A vector of int64 that holds `values`.
Value constant_vector(Call& call, std::vector<int64_t> values);

/// What `x[a, :, b]` means: the shape of the result, and where its elements lie in `x`.
class AdvancedIndex {
 public:
  /// An absent entry stands for `:`. Unless a mask is known at load, the host reads its count.
  AdvancedIndex(Call& call, Shape from, const std::vector<std::optional<Value>>& entries);

  const Shape& shape() const { return shape_; }
  Index source(const Index& index) const;

  // For index_put. The broadcast index tensors have `count()` elements, the picks. Each pick names
  // a slot: one of the `slots()` positions in the indexed dimensions of `x`, flattened.
  Expr count() const { return numel(picked_shape()); }
  Expr slots() const;
  /// The slot of an index into `x`.
  Expr slot(const Index& index) const;
  /// Where the values to write hold what pick number `pick` brings to this index into `x`.
  Index target(Index index, const Expr& pick) const;

 private:
  struct IndexedDim {
    int dim = 0;
    Value indices;
    int fault = 0;
  };

  Shape picked_shape() const {
    return {shape_.begin() + first_, shape_.begin() + first_ + picked_rank_};
  }

  Shape from_;
  std::vector<IndexedDim> indexed_;
  /// The indices broadcast to `picked_rank_` dimensions, which start at `first_` in the result.
  int first_ = 0;
  int picked_rank_ = 0;
  Shape shape_;
};

}  // namespace pumice::ops
