#pragma once

#include <optional>
#include <set>
#include <string>
#include <unordered_set>
#include <variant>
#include <vector>

#include "ops/lower/call.hpp"
#include "ops/lower/view.hpp"

namespace pumice::ops {

/// Numbers the tensors of a Scope.
using TensorRef = int;

/// The state of a lowering: the graph so far, and what each of the file's values now holds.
///
/// The file's tensors are mutable and may alias, while nodes are not. So each tensor is either the
/// root of a memory or a view of another tensor. A write goes through the views to give the root a
/// new node, and every view of that memory is applied afresh when it is next read.
class Scope {
 public:
  using Slot = std::variant<std::monostate, TensorRef, Number>;

  /// An input or a weight that the model has written to.
  struct Change {
    std::string name;
    NodeId before = 0;
    NodeId after = 0;
  };

  explicit Scope(int value_count);

  Graph graph;
  /// The weights whose contents decided a size or a position.
  std::set<NodeId> read_at_load;

  /// Gives the node the source of the call at hand.
  NodeId add(Node node);
  void begin(Source source);
  void require(Requirement requirement);

  /// Empty for a value that is not defined.
  const Slot& slot(aten::ValueId id) const;
  void bind(aten::ValueId id, Slot slot);
  /// A value that the file lacks, for one operator to hand to another.
  aten::ValueId temporary(TensorRef tensor);

  /// A tensor with a memory of its own. `contiguous` says that PyTorch's would surely be so. Inputs
  /// and weights, which outlive the call, have a `name`.
  TensorRef root(NodeId node, bool contiguous, std::string name = {});
  /// An alias of `base` or a copy, as the view's sharing has it.
  TensorRef view(Call& call, TensorRef base, const View& view);
  /// The view's elements, without making it a tensor.
  Value elements(Call& call, TensorRef base, const View& view);
  /// A tensor that PyTorch may or may not make an alias of `base`.
  TensorRef twin(TensorRef base, NodeId node, bool contiguous);

  Value read(Call& call, TensorRef tensor);
  void write(Call& call, TensorRef tensor, const Value& value);
  const Shape& shape(TensorRef tensor) const { return graph.nodes[tensors_[tensor].node].shape; }
  DType dtype(TensorRef tensor) const { return graph.nodes[tensors_[tensor].node].dtype; }
  const std::optional<Strided>& strided(TensorRef tensor) const { return tensors_[tensor].strided; }

  /// The weights named in `also` count as changed in any case.
  std::vector<Change> changes(const std::vector<std::string>& also) const;

 private:
  struct Tensor {
    int memory = 0;
    /// -1 for a root.
    TensorRef base = -1;
    View view;
    std::optional<Strided> strided;
    /// Its elements as of `version` of the memory.
    NodeId node = 0;
    int version = 0;
  };

  struct Memory {
    TensorRef root = 0;
    std::string name;
    NodeId initial = 0;
    int version = 0;
    /// Memories of one group may be the same in PyTorch. Named after the first.
    int group = 0;
    /// Counts the writes to the group: the first has the total, each has those that it has seen.
    int group_writes = 0;
    int seen_writes = 0;
  };

  TensorRef base_of(TensorRef tensor, const View& view) const;
  Value load(Call& call, TensorRef tensor, bool flat = false) const;

  std::vector<Slot> slots_;
  std::vector<Tensor> tensors_;
  std::vector<Memory> memories_;
  std::unordered_set<uint64_t> required_;
};

/// The node that holds `value`, added if there is none.
NodeId node_of(Call& call, const Value& value);

}  // namespace pumice::ops
