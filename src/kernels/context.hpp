#pragma once

#include "ir/graph/access.hpp"
#include "ir/graph/program.hpp"
#include "pumice/error.hpp"
#include "shader/builder.hpp"

namespace pumice::kernels {

using shader::argument;
using shader::Builder;
using shader::component;

/// What `Context::add` throws for a shader with more bindings than the device has.
class TooManyBindings : public UnsupportedError {
 public:
  using UnsupportedError::UnsupportedError;
};

/// Lets split-K leave its last sum undone: see select/open_sums.hpp.
struct OpenSum {
  /// More than norms read the result.
  bool is_stored = false;
  /// Of the node's elements, if the sum was left.
  std::optional<Term> formula;
};

/// What a family of kernels works with, and the program that it adds to.
struct Context {
  const Target& target;
  const std::vector<Symbol>& symbols;
  ShapeClass& shapes;
  Program& program;
  /// The node of the graph that the kernels now being added belong to.
  NodeId current = 0;
  /// `Precision::fast`.
  bool fast = false;
  /// The node is one step of another's candidate, and is not to be broken up again.
  bool is_step = false;
  /// Set where norms read the node.
  OpenSum* open_sum = nullptr;
  /// So many products are summed in fp16, and then added into fp32. The error grows with the root
  /// of this; at 32 it is two to three times that of storing the operands in fp16.
  int short_sum = 32;

  /// For other nodes that make up this one: without `open_sum`, and then with `is_step` too.
  Context whole() const;
  Context for_steps() const;

  Builder shader(std::string_view name, Needs needs = {}) const;
  /// Subgroups for team.glsl, if a workgroup of `threads` can be made of them: of the usual size,
  /// or narrower ones if that gives each thread the `registers` that it needs.
  Needs team_needs(int threads, int registers = 0) const;
  /// The size of workgroup to use where nothing speaks for another.
  int group_size() const;

  TensorPlan tensor(TensorId id) const { return program.tensors[id]; }
  TensorId scratch(const Shape& shape, const Layout& layout) const;
  void add(std::string name, Shader shader, const Expr& groups, const Expr& flops = 0) const;

  /// Whether a matmul or attention may keep short sums in fp16, and the device can.
  bool sums_in_fp16(const Node& node) const;
  /// How a problem names the arithmetic that the node may use: nothing, " fp16" or " fast".
  std::string_view arithmetic_of(const Node& node) const;

  int64_t estimate(const Expr& expr) const { return pumice::estimate(expr, symbols); }
  /// The size to tune for. A dynamic extent falls into one of few classes, so that new sizes seldom
  /// need new shaders.
  int64_t class_size(const Expr& extent) const;
  /// How far in memory the term's largest tensor moves per step of each of the first `count`
  /// index variables. All zero without a load.
  std::vector<double> strides(const Term& term, size_t count) const;
};

/// What a kernel reports if a sum overflows fp16: nothing unless it has `fp16_sums`. The node then
/// runs again without `half_operands`.
inline std::optional<Report> sum_overflow(bool fp16_sums) {
  return fp16_sums ? std::optional(Report{Report::Kind::operand_overflow}) : std::nullopt;
}

/// Adds the kernels that compute `node`, which need not be in the graph, into tensor `out`.
void add_node(const Context& context, const Node& node, TensorId out);
/// Another way, for a node whose kernels need too many bindings. False if there is none.
bool add_with_fewer_bindings(const Context& context, const Node& node, TensorId out);

void add_map(const Context& context, const Node& node, TensorId out);
/// Copies `part` into `out`, from `first` on along a dimension that is not the packed one. The two
/// have one layout, in which rows are whole quads.
void add_paste(const Context& context, TensorId part, TensorId out, int dim, const Expr& first);
/// A map that is written over `old`.
void add_update(const Context& context, const Node& node, NodeId old);
void add_reduce(const Context& context, const Node& node, TensorId out);
/// A reduction over a function of two operands that a GEMM's tiles suit. False for any other.
bool add_pairwise(const Context& context, const Node& node, TensorId out);
void add_matmul(const Context& context, const Node& node, TensorId out);
void add_row(const Context& context, const Node& node, TensorId out);
void add_moments(const Context& context, const Node& node, TensorId out);
void add_fourier(const Context& context, const Node& node, TensorId out);
void add_attention(const Context& context, const Node& node, TensorId out);
void add_scan(const Context& context, const Node& node, TensorId out);
void add_sort(const Context& context, const Node& node, TensorId out);
void add_search(const Context& context, const Node& node, TensorId out);

/// The same movement on raw bits, if no conversion to `stored` is involved. That keeps NaN payloads
/// and subnormals.
Term bits_if_moved(const Context& context, const Term& term, DType stored);

/// Defines `identity()` and `combine(a, b)`.
void define_combine(Builder& shader, Op combine, DType type);

/// Computes a reduction or a matmul in two steps: partial results over `chunk` of its flattened
/// inner dimensions each, and then their reduction. For a matmul, that is split-K.
void add_in_parts(const Context& context, const Node& node, TensorId out, int64_t chunk);
/// Only the first step. Gives the reduction that remains.
Node add_partial_results(const Context& context, const Node& node, TensorId out, int64_t chunk);

}  // namespace pumice::kernels
