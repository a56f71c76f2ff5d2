#pragma once

#include "ir/graph/program.hpp"

namespace pumice::kernels {

/// Several dimensions of a node, which a kernel walks as one.
struct Axis {
  /// Index variables of the node, outermost first.
  std::vector<int> dims;
  Shape sizes;
  /// The last size counts as rounded up to whole quads.
  bool padded = false;

  /// The dimensions `dims` of `domain`.
  static Axis of(std::vector<int> dims, const Shape& domain, bool padded = false);

  Expr extent() const;
  /// Sets this axis's coordinates in `index` from a position along it. Returns the condition that
  /// the position is neither padding nor past the end.
  Expr place(const Expr& position, Index& index) const;
};

/// Reorders `dims` from the longest stride to the shortest, with stride 0 first.
void sort_by_stride(std::vector<int>& dims, const std::vector<double>& strides);

/// The quad of a tensor's memory that a function's first argument names.
struct Quad {
  Expr count;
  Expr offset;
  /// The element in each component, and whether there is one.
  Index index;
  Expr active;

  explicit Quad(const TensorPlan& tensor) : Quad(tensor, 0, tensor.layout.quads(tensor.shape)) {}
  /// Of a window: `count` quads from `first` on.
  Quad(const TensorPlan& tensor, int64_t first, const Expr& count);
};

/// The term at `index`, or `otherwise` where `active` fails.
Term masked(const Term& term, const Index& index, const Expr& active, const Term& otherwise);
Term masked(const Term& term, const Index& index, const Expr& active);

/// Where `index` lies in the tensor's memory. Entries beyond its rank are ignored.
Expr offset_in(const TensorPlan& tensor, Index index);

}  // namespace pumice::kernels
