#pragma once

#include "ir/graph/access.hpp"
#include "ir/graph/graph.hpp"
#include "ir/target.hpp"

// The steps of `prepare`. A step may append nodes out of order and leave dead ones: `compact`
// follows.
namespace pumice::passes {

/// Drops dead nodes, merges equal ones and restores dependency order. Outputs are never merged,
/// and never constant, as each call must write them.
void compact(Graph& graph);

/// How much one kernel may read and compute.
struct Budget {
  /// Loads make up most of a shader, and a driver's compile time grows faster than their number.
  static constexpr int most_loads = 24;

  const Target& target;
  /// The most bindings that a kernel may use for its inputs.
  int inputs;

  Budget(const Target& target, const Options& options);
  /// The bindings that the node needs beyond one for its output.
  int used_by(const Graph& graph, const Node& node) const;
  /// Whether the node is within this budget, and small enough to compile quickly.
  bool admits(const Graph& graph, const Node& node) const;
};

/// Inlines each view into its consumers, and makes a map that alone reads a primitive's result that
/// primitive's epilogue. Unless this is the `last` run of the pass, a cast to 16 bits is not
/// inlined, so that it can become its producer's epilogue and halve what that writes.
void fuse_views_and_epilogues(Graph& graph, const Budget& budget, bool last);
/// A map with one consumer is computed inside it.
void fuse_maps(Graph& graph, const Budget& budget);
/// Convolutions read the parts of a concatenation of channels where they lie.
void fuse_concatenations(Graph& graph, const Budget& budget, Precision precision);
/// A matmul, a softmax of it and a matmul of that become one attention node.
void fuse_attention(Graph& graph, const Budget& budget);
/// The projections of one input that an attention reads become one matmul.
void join_projections(Graph& graph, const Budget& budget);
/// The steps of a spelled-out RMS norm become one row.
void find_norms(Graph& graph);
/// int8 and int4 weights, however the model unpacks them, are read as bit fields of 32-bit words.
void find_quantized_weights(Graph& graph);

/// Gives each output a copy of its own, so that other steps need no special cases for them.
void copy_outputs(Graph& graph);
/// Undoes each such copy whose source can be written straight into the output.
void write_outputs_in_place(Graph& graph);
/// Where the options force a storage or packing: adds a transfer after each input and before each
/// output, as the caller's tensors are always row-major buffers.
void copy_caller_ports(Graph& graph);

/// Removes the index checks, and the clamps, that the range of an integer makes needless.
void drop_proven_checks(Graph& graph);
/// Sets `Graph::commit_flag`.
void add_commit_flag(Graph& graph);
/// Makes each state's new value overwrite its old one where that flag holds, and clears the field.
void update_states(Graph& graph);
/// Sets `StateTensor::idempotent`.
void find_idempotent_states(Graph& graph);

/// Splits the rows that are too long for one workgroup into their statistics and a map.
void split_long_rows(Graph& graph, const Target& target);
/// Makes a scatter report it if one place gets more writes than the device can combine.
void check_long_scatters(Graph& graph, const Target& target);
/// Sets each node's stored dtype and `half_operands`.
void choose_precision(Graph& graph, Precision precision);
/// Sets `Layout::narrowed` wherever the passes have chosen fp16.
void mark_narrowed(Graph& graph);
/// Sets each node's storage and order.
void choose_layouts(Graph& graph, const Options& options);
/// Lays out constant operands, once, in the order, type and storage that their kernels read.
void pack_weights(Graph& graph, const Target& target);
/// Fuses a constant map with the transfer that packs it, so that a weight computed at load is
/// written once.
void join_constant_copies(Graph& graph);
/// Where a node reads more tensors than the device can bind, concatenates some of them into one.
void fit_bindings(Graph& graph, const Budget& budget);

// Shared by the steps.

/// How many nodes and outputs read each node.
std::vector<int> count_readers(const Graph& graph);
/// The nodes whose memory is an output's or a state's.
std::vector<bool> mark_outputs(const Graph& graph);
/// Appends a map, stored densely, that comes from the same operators as `origin`.
NodeId add_map(Graph& graph, Shape shape, DType dtype, Term body, const Node& origin);
NodeId add_copy(Graph& graph, NodeId source);
/// Replaces each load from `source` by what `replacement` makes of its index.
void replace_loads(Node& node, NodeId source, const std::function<Term(const Index&)>& replacement);

/// Whether `part` occurs under a guard of the term.
bool is_guarded(const Term& term, const Term& part);
void add_sources(Node& node, const Node& other);
/// Whether the term loads, and only what is known at load.
bool is_constant(const Graph& graph, const Term& term);
/// Whether the term dequantises weights. Such a term must not be computed at load, which would
/// store the weights as floats.
bool unpacks_weights(const Graph& graph, const Term& term);
/// Those of a node's index variables that a term depends on, numbered anew for another node.
struct Restriction {
  Shape extents;
  /// For `substitute`: the new variable in the place of each old one.
  Index inside;
  /// The old variables, in their new order.
  Index outside;
};
Restriction restrict_to(const Term& term, const Shape& domain, const std::vector<int>& order);
/// Makes a constant node of the term, over those of the index variables `order` that it depends
/// on, and returns the load that replaces the term.
Term hoist(Graph& graph, const Node& node, const Term& term, const std::vector<int>& order);
/// Row-major, but for `packed`, which goes last.
Layout packed_along(const Node& node, int packed, bool padded);
/// Whether the node's kernel can write quads along this dimension.
bool can_pack(const Node& node, int dim);
/// The last dimension that is longer than 1, or else the last.
int last_long_dim(const Shape& shape);

}  // namespace pumice::passes
