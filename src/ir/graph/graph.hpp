#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/bytes.hpp"
#include "ir/graph/host_step.hpp"
#include "ir/graph/layout.hpp"
#include "ir/graph/operands.hpp"
#include "ir/graph/signature.hpp"
#include "ir/symbolic/term.hpp"

namespace pumice {

/// The primitives. In a node's terms, index variables 0 to rank - 1 run over its `shape`, and the
/// next ones over `inner`. Every computed node ends in `body`, in which `Term::result` stands for
/// what the primitive made of its `operands`.
enum class Kind {
  input,
  /// Dense `bytes` from the model's file.
  weight,
  /// Only a body. Elementwise functions, views, concatenation, gathers and resampling are all maps.
  map,
  /// Combines its `element` over `inner`. Pooling and depthwise convolution are reductions. An
  /// optional `step_limit` lets the kernel stop early: after that many steps, the element is sure
  /// to leave the result unchanged.
  reduce,
  /// Sums the floats `lhs` * `rhs` over `inner`, which is K. The dimensions that only `lhs` depends
  /// on are M, and those of only `rhs` are N. Convolution is a matmul whose `lhs` reads through a
  /// sliding window: an implicit im2col. Operands should be contiguous in the last of `inner`.
  /// The kernel swaps the two if that puts the result's packed dimension in N.
  matmul,
  /// Normalises its `element` over the dimensions `axes`, as `norm` says.
  row,
  /// The mean and the variance of its `element` over `inner`, along a last dimension of 2.
  moments,
  /// The discrete Fourier transform of its `element` along axes[0], where real and imaginary parts
  /// take turns. The length is one that `is_fourier_length`.
  fourier,
  /// softmax(score(query key')) value, of shape [batch..., queries, value size] with `inner` [keys,
  /// key size]. In `score`, `Term::result` is the dot product of one query and one key. Before an
  /// optional `key_start`, and from `key_limit` on, the score is sure to be minus infinity. With
  /// those comes an `open_limit`, before which its mask hides nothing.
  attention,
  /// Combines its `element` cumulatively along axes[0].
  scan,
  /// A stable argsort of the integer `element` along inner[0]. The result has that order along
  /// axes[0], which may be shorter, and then keeps only the start.
  sort,
  /// A binary search: counts the leading steps along inner[0] at which `element` is true. Once that
  /// condition is false, it must stay false.
  search,
};

enum class Norm {
  softmax,
  log_softmax,
  /// (x - mean) / sqrt(variance + epsilon)
  standard,
  /// x / sqrt(mean of squares + epsilon)
  rms,
};

struct Node {
  Kind kind = Kind::map;
  Shape shape;
  DType dtype = DType::float32;
  /// The extents of the loops that each element of the result runs, such as a matmul's K.
  Shape inner;
  Operands operands;
  /// The epilogue, and all there is of a map.
  Term body;

  /// Of a reduction or scan: add, mul, minimum or maximum.
  Op combine = Op::add;
  Norm norm = Norm::softmax;
  /// Ascending.
  std::vector<int> axes;
  double epsilon = 0;
  /// Of a Fourier transform: -1 forwards, and 1 for the inverse.
  int exponent_sign = 0;
  /// Of a weight: its contents, and its name in the file.
  Bytes bytes;
  std::string name;

  /// The entries of `Graph::sources` that this node computes.
  std::vector<int> sources;
  /// Depends on no input and no symbol, so it is computed at load. `Graph::add` sets it.
  bool constant = false;
  /// Set by the passes.
  Layout layout;
  /// Set by the passes: a matmul or attention may round its operands to fp16.
  bool half_operands = false;
  /// Set by the passes: a map that is written over this earlier version of a state, after all else
  /// has read that. See ir/graph/update.hpp.
  std::optional<NodeId> overwrites;

  /// The operands, then the body.
  std::vector<Term> terms() const;
  /// One extent per index variable: `shape`, then `inner`.
  Shape domain() const;
  /// The distinct nodes that it loads from.
  std::vector<NodeId> inputs() const;
  /// A hash of what it computes and how that is stored. Weights differ by more than this.
  uint64_t fingerprint() const;
  /// Replaces each term by `change` of it.
  void transform(const std::function<Term(const Term&)>& change);
};

/// The operator call that a node came from.
struct Source {
  std::string name;
  std::string op;
  std::string module;
  /// Its nodes and their operands stay in fp32 at any precision, as those of an inverse must.
  bool keeps_digits = false;
};

/// An input or output of the model, and the node that holds its elements.
struct Endpoint {
  Port port;
  /// After the passes, this node's memory is the port's elements in row-major order, whatever its
  /// own shape, and no two ports share a node.
  NodeId node = 0;
};

/// How the module sees a buffer's memory. Strides count elements.
struct BufferView {
  DType dtype = DType::float32;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
};

/// A tensor that the model keeps on the device and changes from call to call, such as a KV cache.
struct StateTensor {
  /// The buffer's name in the module.
  std::string name;
  /// An input node, for its value as a call finds it.
  NodeId before = 0;
  /// Its value as the call leaves it, which is `before` if only other methods change it. After the
  /// passes, this `overwrites` the old one.
  NodeId after = 0;
  Bytes initial;
  /// Set by the passes: a call that overflowed fp16 can run again without this state being restored
  /// first, as the second run overwrites all that the first wrote. That holds for a KV cache, which
  /// is written at a given position before it is read.
  bool idempotent = false;
  /// Absent for state that is no buffer of the module.
  std::optional<BufferView> view;
};

/// A model as primitives: functional, in dependency order.
struct Graph {
  std::vector<Node> nodes;
  std::vector<Symbol> symbols;
  std::vector<Endpoint> inputs;
  std::vector<Endpoint> outputs;
  std::vector<StateTensor> states;
  /// Only during the passes: a scalar that is true if all the index checks of a call pass, and so
  /// its state may change.
  std::optional<NodeId> commit_flag;
  std::vector<Requirement> requirements;
  /// The messages of the guards that could not be made requirements.
  std::vector<std::string> unchecked_guards;
  /// The error message for each `check` of an index, as in "embedding 'tokens': an id is outside
  /// the table".
  std::vector<std::string> faults;
  std::vector<Source> sources;
  /// For the user, once, at load.
  std::vector<std::string> warnings;
  /// The places of the inputs that the model writes to. The last outputs are their new contents.
  std::vector<int> written_inputs;
  /// Only before the graph is cut into segments. They precede the outputs and the states' updates.
  std::vector<HostStep> steps;

  NodeId add(Node node);
  Term load(NodeId id, Index index) const;

  /// The nodes that a call is given: the inputs, then the states.
  std::vector<NodeId> parameters() const;
  /// The nodes that a call must compute: the outputs, the states' new values, and the commit flag.
  std::vector<NodeId> results() const;
  /// The fields that hold the results, to change them.
  std::vector<NodeId*> result_fields();
};

/// Whether a transform of so many points fits every device's shared memory, and has no prime factor
/// above 7.
bool is_fourier_length(int64_t points);

/// The value that leaves others unchanged under `combine`, for the compute type `type`.
Term identity_of(Op combine, DType type);

}  // namespace pumice
