#pragma once

#include <string>
#include <vector>

#include "ir/graph/graph.hpp"
#include "ir/target.hpp"

namespace pumice {

/// A tensor that kernels bind. Those of a graph's nodes come first, under the same numbers, and
/// scratch tensors follow. A buffer is bound from an offset that is a multiple of 16 and of
/// `Target::offset_alignment`, over its bytes rounded up to a multiple of 32 and at least 32.
using TensorId = int;

struct TensorPlan {
  Shape shape;
  Layout layout;

  Expr bytes() const { return layout.bytes(shape); }
  /// Where an element lies in the tensor's memory.
  Expr offset(const Index& index) const { return dot(index, layout.strides(shape)); }
};

/// One descriptor of set 0. Its binding number is its place in `Shader::bindings`.
struct Binding {
  enum class Kind {
    buffer,
    /// Read with texelFetch and no sampler, in the general layout.
    sampled_image,
    storage_image,
    /// This kernel's slice of the model's uniform buffer: `Shader::uniforms`.
    uniforms,
    /// A storage texel buffer of words, zero before the call: a flag for each of `Shader::reports`.
    reports,
  };
  Kind kind = Kind::buffer;
  TensorId tensor = -1;
  bool written = false;
  /// For a tensor too large for one binding: the number of the piece that is bound, each being
  /// `Target::piece_bytes()` long. Otherwise -1.
  int piece = -1;
};

/// Something wrong that only the running kernel can find, and for which it raises a flag.
struct Report {
  enum class Kind {
    /// A `check` failed.
    bad_index,
    /// A finite result is too large for its tensor, whose layout is `narrowed`.
    result_overflow,
    /// A finite value is too large for the fp16 that `Node::half_operands` lets the kernel use.
    operand_overflow,
  };
  Kind kind = Kind::bad_index;
  /// Of a bad index: its entry in `Graph::faults`.
  int fault = 0;

  bool operator==(const Report&) const = default;
};

/// A node that reported an overflow in a run.
struct Overflow {
  NodeId node = 0;
  /// In an operand, and not in its result.
  bool in_operand = false;
};

/// What the generator makes of a template.
struct Shader {
  /// The template's file name without its extension.
  std::string name;
  /// Complete GLSL. Kernels with equal source share a pipeline.
  std::string source;
  /// The lowest tier at which this kernel may be chosen.
  Tier tier = Tier::baseline;
  /// The features that the kernel asked for, plus the optional ones that the generated code uses,
  /// such as float controls.
  Needs needs;
  std::vector<Binding> bindings;
  std::vector<int32_t> push_constants;
  /// Consecutive 32-bit scalars: the low bits of each value.
  std::vector<Expr> uniforms;
  std::vector<Report> reports;
};

struct Kernel {
  /// What it does, for reports: "conv", "matmul", "transfer" and so on.
  std::string name;
  Shader shader;
  /// Workgroups, possibly none. Any grid with at least as many in x * y * z will do.
  Expr groups;
  /// The node that it computes, or helps to.
  NodeId node = 0;
  /// The work it must do, for profiles.
  Expr flops;
  Expr bytes;
};

/// The record of one choice among candidate kernels. A *problem* is an operation with its sizes and
/// dtypes, as text, so that equal layers get the same choice.
struct Choice {
  /// The key in `Target::choices`.
  std::string problem;
  /// By name. The first is the default, and the likelier ones follow.
  std::vector<std::string> candidates;
  std::string chosen;
  /// The chosen one's `Candidate::work`.
  std::vector<double> work;
  /// The kernels that it became. A candidate's own steps may be problems too, within this range.
  int first_kernel = 0;
  int end_kernel = 0;
};

struct Program {
  std::vector<TensorPlan> tensors;
  /// In dependency order. Several may write one tensor.
  std::vector<Kernel> kernels;
  /// A choice made for one step of a candidate comes before the choice of that candidate.
  std::vector<Choice> choices;
  /// The activations that could not take a forced storage or packing, and why.
  std::vector<std::string> fallbacks;
};

/// The sizes that one plan serves. Planning asks about the sizes of the call at hand, and the plan
/// then serves every call that gives the same answers.
class ShapeClass {
 public:
  explicit ShapeClass(std::vector<int64_t> symbols) : symbols_(std::move(symbols)) {}

  /// Evaluates the condition at the sizes at hand, and restricts the class to sizes that agree.
  bool holds(const Expr& condition);
  /// The smallest power of `base` that is at least `size`, but no more than `cap`.
  int64_t bucket(const Expr& size, int64_t base, int64_t cap);
  bool contains(std::span<const int64_t> symbols) const;
  /// The answers so far, each as a condition that holds, in the order of the questions.
  const std::vector<Expr>& conditions() const { return conditions_; }

 private:
  std::vector<int64_t> symbols_;
  std::vector<Expr> conditions_;
};

}  // namespace pumice
