#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <variant>
#include <vector>

#include "ops/lower/allocation.hpp"
#include "ops/lower/call.hpp"
#include "ops/lower/view.hpp"

namespace pumice::ops {

/// The state of a lowering: the graph so far, and what each of the file's values now holds.
///
/// The file's tensors are mutable and may alias, while nodes are not. So each tensor is either the
/// root of a memory or a view of another tensor. A write goes through the views to give the root a
/// new node, and every view of that memory is applied afresh when it is next read.
///
/// `reshape` and `contiguous` are views here even where PyTorch copies. Whether they do matters
/// only once the memory is written, so only then is it worked out from the strides.
class Scope {
 public:
  using Slot = std::variant<std::monostate, TensorRef, Number>;

  /// An input or a weight that the model has written to.
  struct Change {
    std::string name;
    NodeId before = 0;
    NodeId after = 0;
  };

  explicit Scope(const aten::Graph& source);

  Graph graph;
  /// The weights whose contents decided a size or a position.
  std::set<NodeId> read_at_load;
  /// The names of those that must not, as the model changes them.
  std::set<std::string> changing_buffers;
  /// By the hash of a mask: its running count, and how many of its elements are true.
  std::map<uint64_t, std::pair<NodeId, Expr>> counted_masks;
  /// By hash, conditions that the file asserts only because its tracing took them for granted.
  std::unordered_set<uint64_t> assumptions;
  /// What `may_stretch` has found, by the hashes of its two sizes.
  std::unordered_map<uint64_t, bool> stretches;
  /// How many random tensors the graph draws so far.
  int draws = 0;

  /// The state that holds a call's key for random numbers, an int64. The first use adds it.
  /// Within loops, a node that makes another key of it for each round.
  NodeId generator();
  const aten::Graph& source() const { return source_; }

  /// Gives the node the source of the call at hand.
  NodeId add(Node node);
  void begin(Source source);
  /// It is checked before the call starts if it can be, and else by a step.
  void require(Requirement requirement);

  /// A symbol that steps set. The range must have more than one value.
  Expr add_symbol(Range range, int64_t typical);
  void add_step(HostStep step) { graph.steps.push_back(std::move(step)); }
  /// Returns the steps that `lower` adds, for a branch or for a loop whose counter is `round`.
  std::vector<HostStep> nested(const std::function<void()>& lower, const Expr& round = 0);

  /// Empty for a value that is not defined.
  const Slot& slot(aten::ValueId id) const;
  void bind(aten::ValueId id, Slot slot);
  /// A value that the file lacks, for one operator to hand to another.
  aten::ValueId temporary(TensorRef tensor);
  /// Null where the file does not record it.
  const aten::Example* example(aten::ValueId id) const;
  /// Whether the model does nothing with the value but give it a new shape.
  bool is_only_reshaped(aten::ValueId id) const { return !shape_matters_.contains(id); }
  /// The symbols' values in the example.
  std::vector<int64_t> typical_values() const;

  /// A tensor with a memory of its own. Inputs and weights, which outlive the call, have a `name`.
  TensorRef root(NodeId node, Allocation allocation, std::string name = {});
  /// Makes a new root, whose last size is 2, stand for complex numbers.
  TensorRef as_complex(TensorRef root);
  /// An alias of `base` or a copy, as the view's sharing has it.
  TensorRef view(Call& call, TensorRef base, View view);
  /// The view's elements, without making it a tensor.
  Value elements(Call& call, TensorRef base, const View& view);

  Value read(Call& call, TensorRef tensor);
  void write(Call& call, TensorRef tensor, const Value& value);
  const Shape& shape(TensorRef tensor) const { return graph.nodes[tensors_[tensor].node].shape; }
  DType dtype(TensorRef tensor) const { return graph.nodes[tensors_[tensor].node].dtype; }
  /// Then its shape, dtype and elements are those of the pairs; see ops/lower/complex.hpp.
  bool is_complex(TensorRef tensor) const { return tensors_[tensor].view.is_complex; }
  /// Its dtype and shape as PyTorch has them.
  Port type_of(TensorRef tensor) const;
  /// The weights named in `also` count as changed in any case.
  std::vector<Change> changes(const std::vector<std::string>& also) const;

  /// That of the tensor's root.
  const Allocation& allocation(TensorRef tensor) const {
    return memories_[tensors_[tensor].memory].allocation;
  }
  /// As far as the tensor's allocation can be trusted.
  const Strided& strided(TensorRef tensor);
  /// For a result that depends on them: refused where they may not be PyTorch's.
  Strided exact_strides(Call& call, TensorRef tensor);

 private:
  struct Tensor {
    int memory = 0;
    /// -1 for a root.
    TensorRef base = -1;
    View view;
    /// Its elements as of `version` of the memory.
    NodeId node = 0;
    int version = 0;

    /// The furthest base, or the tensor itself, whose memory it shares whatever the strides.
    TensorRef anchor = 0;
    /// Of an anchor: the memory's version after the last write that needed no strides to place.
    int certain_version = 0;
    /// Worked out on demand: the strides, and when it shares the memory of its base.
    std::optional<Strided> strided;
    Expr shared = 1;
    bool relied_on = false;
  };

  struct Memory {
    TensorRef root = 0;
    Allocation allocation;
    std::string name;
    NodeId initial = 0;
    int version = 0;
  };

  NodeId generator_of_call();
  bool is_known_at_entry(const Requirement& requirement) const;
  Value load(Call& call, TensorRef tensor) const;
  /// The condition under which a view shares the memory of its base. For a root, 0.
  Expr shares_base(TensorRef tensor);
  /// The root, or else the nearest base that may be a copy.
  TensorRef storage_owner(TensorRef tensor);
  /// For a view of the flat storage behind `tensor`: the tensor that fills it, and the view of
  /// that.
  std::pair<TensorRef, View> in_storage_owner(Call& call, TensorRef tensor, const View& view);
  /// Comes before a result depends on `strided`. Refuses the model where that may not be PyTorch's,
  /// or just the calls where it may not.
  void rely_on_strides(Call& call, TensorRef tensor);
  void require_traced_strides(Call& call, TensorRef view);

  const aten::Graph& source_;
  std::set<aten::ValueId> shape_matters_;
  std::vector<Slot> slots_;
  std::vector<Tensor> tensors_;
  std::vector<Memory> memories_;
  std::unordered_set<uint64_t> required_;
  std::optional<NodeId> generator_;
  std::set<int> symbols_of_steps_;
  /// Of the branches and loops around the call at hand.
  std::vector<Expr> rounds_;
};

/// The node that holds `value`, added if there is none.
NodeId node_of(Call& call, const Value& value);
/// A new node of rank 0 with the first element of `value`, for a step to read.
NodeId scalar_copy(Call& call, const Value& value);
/// For an expression that `Scope::add_symbol` returned.
int symbol_id(const Expr& symbol);

}  // namespace pumice::ops
