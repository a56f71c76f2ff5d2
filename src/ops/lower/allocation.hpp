#pragma once

#include <optional>
#include <vector>

#include "ops/lower/call.hpp"
#include "ops/lower/view.hpp"

// The strides that PyTorch gives to a tensor with a memory of its own. A .pt2 file records those of
// the example, and the order of their dimensions holds for other sizes too.
namespace pumice::ops {

/// Numbers the tensors of a Scope.
using TensorRef = int;

struct Allocation {
  enum class Trust {
    known,
    /// The strides have their gaps in the right places, which decides aliasing, but not their
    /// sizes.
    gaps_only,
    /// `strided` is only a placeholder.
    unknown,
    /// The export may have recorded other strides than PyTorch really chooses, here and for all
    /// that is computed from this tensor.
    misrecorded,
  };

  Strided strided;
  /// Absent where the elements leave gaps or overlap.
  std::optional<DimOrder> order;
  Trust trust = Trust::known;
  /// The tensors from whose strides PyTorch derived these.
  std::vector<TensorRef> operands;
};

Allocation contiguous(const Shape& shape, int64_t offset = 0);
/// An input counts as laid out like its example, and without one as contiguous.
Allocation allocation_of_input(const aten::Example* example, const Shape& shape);
/// With `pairs`, the last of `shape` is for the parts of complex numbers.
Allocation allocation_of_result(Call& call, size_t result, const Shape& shape, bool pairs);

/// Whether a call of `to` asks for another device or memory format than its argument has.
bool changes_device_or_format(Call& call);

}  // namespace pumice::ops
