#pragma once

#include <vector>

#include "gpu/context.hpp"
#include "ir/graph/program.hpp"

namespace pumice::runtime {

/// Throws UnsupportedError if the tensor `name` has more elements than shaders can index.
int64_t checked_elements(const Shape& shape, std::span<const int64_t> symbols,
                         std::string_view name);
/// The same for each node.
void check_element_counts(const Graph& graph, std::span<const int64_t> symbols);

/// The bytes of a program's tensors as the symbols change, and the room set aside for each.
/// Tensors of one size formula are looked at once, as this runs whenever a size changes.
class TensorSizes {
 public:
  TensorSizes(const Graph& graph, const Program& program, const gpu::Capabilities& capabilities);

  /// Makes room for the tensors at these symbols, and says whether any room had to grow.
  /// Throws UnsupportedError for a tensor that is too large for shaders or for the device.
  bool reserve(std::span<const int64_t> symbols);
  /// Gives up all room.
  void reset();

  /// At least the `bound_size` of the tensor for any symbols that were reserved for.
  int64_t room(TensorId tensor) const { return sizes_[size_of_tensor_[tensor]].room; }

 private:
  struct Size {
    Expr bytes;
    Shape shape;
    /// The most bytes that its storage and its bindings reach.
    int64_t limit = 0;
    /// For messages.
    std::string name;
    int64_t room = 0;
  };

  static int64_t checked_bytes(const Size& size, std::span<const int64_t> symbols);
  int64_t bytes_at_any_position(const Size& size, std::span<const int64_t> symbols) const;

  std::vector<Symbol> symbols_;
  /// By symbol: it is the value of an input, not a size of one.
  std::vector<bool> is_position_;
  std::vector<Size> sizes_;
  std::vector<size_t> size_of_tensor_;
};

}  // namespace pumice::runtime
