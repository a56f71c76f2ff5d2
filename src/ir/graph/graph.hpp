#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/bytes.hpp"
#include "ir/graph/layout.hpp"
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
  /// Folds operands[0] over `inner` with `fold`. Pooling and depthwise convolution are reductions.
  /// An operands[1] says after how many steps the first is sure to be the identity.
  reduce,
  /// Sums the floats operands[0] * operands[1] over `inner`. Dimensions that only the first depends
  /// on are rows, those of only the second are columns. Convolution is a product whose first
  /// operand reads through a sliding window. Operands should be contiguous in the last of `inner`.
  matmul,
  /// Normalises operands[0] over the dimensions `axes`, as `norm` says.
  row,
  /// softmax(f(q k')) v, of shape [batch..., queries, value size] with `inner` [keys, key size].
  /// The operands are q, k, v and f, in which `Term::result` is one product of a query and a key.
  /// An operands[4] says after how many keys f is sure to be minus infinity.
  attention,
  /// The running `fold` of operands[0] along axes[0].
  scan,
  /// Where each element along axes[0] comes from in a stable sort of the integers operands[0].
  sort,
  /// How many steps along inner[0] pass operands[0], a condition that stays false once it is.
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
  Shape inner;
  std::vector<Term> operands;
  Term body;

  /// add, mul, minimum or maximum.
  Op fold = Op::add;
  Norm norm = Norm::softmax;
  /// Ascending.
  std::vector<int> axes;
  double epsilon = 0;
  Bytes bytes;

  /// The entries of `Graph::sources` that this node computes.
  std::vector<int> sources;
  /// Depends on no input and no symbol, so it is computed at load. `Graph::add` sets it.
  bool constant = false;
  /// Set by the passes.
  Layout layout;
  /// Set by the passes: a product may round its operands to fp16.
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
  /// Replaces each term by `change` of it.
  void transform(const std::function<Term(const Term&)>& change);
};

/// The operator call that a node came from.
struct Source {
  std::string name;
  std::string op;
  std::string module;
};

/// A host-known condition that each call must meet, or end in an InputError.
struct Requirement {
  Expr condition;
  /// Each "{}" stands for the next of `values`.
  std::string message;
  std::vector<Expr> values;
  /// Tracing may have recorded it for no reason of the model's, so failing it is only a warning.
  bool assumed = false;
};

struct Endpoint {
  Port port;
  /// After the passes, this node's memory is the port's elements in row-major order, whatever its
  /// own shape, and no two ports share a node.
  NodeId node = 0;
};

/// A model as primitives: functional, in dependency order.
struct Graph {
  std::vector<Node> nodes;
  std::vector<Symbol> symbols;
  std::vector<Endpoint> inputs;
  std::vector<Endpoint> outputs;
  /// What the model keeps between calls, as it starts out. The last so many inputs and outputs are
  /// these tensors before and after a call, and are not the caller's. After the passes, each such
  /// output `overwrites` its input.
  std::vector<Bytes> states;
  std::vector<Requirement> requirements;
  /// What each `check` guards, as in "embedding 'tokens': an id is outside the table".
  std::vector<std::string> faults;
  std::vector<Source> sources;
  /// For the user, once, at load.
  std::vector<std::string> warnings;

  NodeId add(Node node);
  Term load(NodeId id, Index index) const;
};

/// The value that leaves others unchanged under `fold`, for the compute type `type`.
Term identity_of(Op fold, DType type);

}  // namespace pumice
