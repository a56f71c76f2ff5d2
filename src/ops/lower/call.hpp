#pragma once

#include <fmt/format.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph/aten.hpp"
#include "ir/graph/graph.hpp"
#include "ops/lower/value.hpp"

namespace pumice::ops {

class Scope;
struct Results;

/// The formula for the element at an index.
using Element = std::function<Term(const Index&)>;
/// The same for an operand of a reduction or a matmul: it takes an index of the result, and one of
/// the dimensions that are summed over.
using InnerElement = std::function<Term(const Index&, const Index&)>;
/// A node's epilogue as a formula: from its primitive's result at an index, to the element to
/// store. Empty stores the result.
using Body = std::function<Term(const Term&, const Index&)>;

/// Where PyTorch would keep a tensor within its storage, in elements.
struct Strided {
  Shape strides;
  Expr offset;
  /// The part of the storage whose contents Pumice has. An input or a weight may be a slice of a
  /// larger tensor, whose other elements it never sees.
  Expr storage_begin;
  Expr storage_end;
};

/// One operator call being lowered: its arguments by schema name, and the graph that it adds to.
///
/// An argument that is absent or None takes the `fallback`; without one, or when it is of another
/// kind, that is a FormatError. An argument that the operator never reads makes the call an
/// UnsupportedError, unless it cannot matter (device, layout, memory format and the like). Lowering
/// puts the operator, node and shapes before the message of every Error that an operator throws.
class Call {
 public:
  using Name = std::string_view;

  Call(Scope& scope, const aten::Node& node);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  /// Present and not None. Like each getter below, it marks the argument as read.
  bool has(Name name);
  /// The argument is a tensor, rather than a number, a list or nothing.
  bool is_tensor(Name name);
  bool is_list(Name name);
  /// For arguments that make no difference here.
  void ignore(std::initializer_list<Name> names);

  /// As the file has it.
  const aten::Argument& argument(Name name) { return get(name); }
  /// An argument or an item of one, as `tensor` gives it. `name` is for errors.
  Value to_tensor(const aten::Argument& argument, Name name);
  /// Runs an operator that sees these tensors in the place of some arguments or items.
  using StandIns = std::map<const aten::Argument*, Value>;
  Results with_stand_ins(StandIns stand_ins, const std::function<Results(Call&)>& lower);

  /// A tensor, or a number in its place. Complex ones are an UnsupportedError.
  Value tensor(Name name);
  Value tensor(Name name, const Value& fallback);
  std::optional<Value> optional_tensor(Name name);
  Values tensors(Name name);
  std::vector<std::optional<Value>> optional_tensors(Name name);

  // These may be symbolic. A one-element tensor serves too, as for `item`.
  Number number(Name name);
  Expr expr(Name name, std::optional<Expr> fallback = {});
  /// A lone integer is a list of one.
  Shape exprs(Name name, std::optional<Shape> fallback = {});
  Real real(Name name, std::optional<double> fallback = {});
  std::vector<Real> reals(Name name);

  // These must be known at load, or it is an UnsupportedError.
  int64_t integer(Name name, std::optional<int64_t> fallback = {});
  std::vector<int64_t> integers(Name name, std::optional<std::vector<int64_t>> fallback = {});
  double constant(Name name, std::optional<double> fallback = {});
  bool flag(Name name, std::optional<bool> fallback = {});
  std::string text(Name name, std::optional<std::string> fallback = {});
  /// For a complex dtype, that of its parts.
  DType dtype(Name name, std::optional<DType> fallback = {});
  /// `size` as a constant; `what` names it in the refusal, as in "the number of chunks".
  static int64_t fixed(const Expr& size, std::string_view what);

  /// A dimension in [0, rank). As in PyTorch, a tensor of rank 0 takes 0 and -1, which give 0.
  int dim(Name name, int rank, std::optional<int64_t> fallback = {});
  /// Distinct dimensions in the order given; none when absent.
  std::vector<int> dims(Name name, int rank);
  static int wrap_dim(int64_t dim, int rank);

  /// An UnsupportedError where the strides that PyTorch would choose are not known.
  Strided strided(Name name);
  /// The tensor argument as it was when the model was traced, if the file says.
  const aten::Example* example(Name name) const;
  /// `.item()` without the GPU: the value of a one-element tensor that follows from constants,
  /// sizes and integer inputs. Such an input becomes a symbol.
  std::optional<Number> host_value(const Value& x);
  /// `.item()`: that, or else the element as `read_back` gives it.
  Number item(const Value& x);
  /// A new symbol, which the host sets in each call to the one element of `x`. That must be within
  /// `range`. It costs a wait for the GPU.
  Expr read_back(const Value& x, Range range, int64_t typical);

  /// Overwrites a tensor argument, for the few operators that do so besides returning a result.
  void update(Name name, const Value& value);

  /// How many results the file expects, and whether it names this one.
  int result_count() const;
  bool wants(int result) const;

  /// A FormatError now if the host-known condition cannot hold, else an InputError from each call
  /// in which it does not. Each "{}" stands for the next of `values`.
  void require(const Expr& condition, std::string_view message, std::vector<Expr> values = {});
  /// A FormatError unless the rank is within [low, high].
  static void require_rank(const Value& x, int low, int high);
  /// Registers a message, such as "an id is outside the table", for an index that only the GPU can
  /// test. `check` takes the number that this returns.
  int fault(std::string_view message);

  /// Keeps what this call computes, and its operands, in fp32 under `precision=fp16`.
  void keep_digits();

  /// A lazy tensor. Sizes are required not to be negative. `element` is called at once.
  Value generate(const Shape& shape, DType dtype, const Element& element);
  Value full(const Shape& shape, DType dtype, const Value& fill);

  // Each of these adds a node and returns a plain load of it.
  /// Stores `x` as a tensor, unless it is one already.
  Value store(const Value& x);
  /// Combines `operand` over the `inner` dimensions, in the operand's type.
  Value reduce(Op combine, const Shape& shape, DType dtype, const Shape& inner,
               const InnerElement& operand, const Body& body = {});
  /// Sums lhs * rhs over `inner`, which is K. The dimensions of `shape` that only lhs depends on
  /// are M, and those of only rhs are N.
  Value matmul(const Shape& shape, DType dtype, const Shape& inner, const InnerElement& lhs,
               const InnerElement& rhs, const Body& body = {});
  /// A softmax or a norm over `axes`.
  Value row(Norm norm, const Value& x, std::vector<int> axes, double epsilon = 0,
            const Body& body = {});
  /// Sets the node's source. For primitives that have no helper above.
  Value add(Node node);

  /// As in "aten.relu.default 'relu_1' in layer1.0".
  std::string label() const;
  const aten::Node& node() const { return node_; }
  Scope& scope() const { return scope_; }
  /// The first argument that matters and that the operator never read.
  std::optional<std::string> unread() const;

 private:
  /// Null when absent or None.
  const aten::Argument* find(Name name);
  const aten::Argument& get(Name name);
  Number to_number(const aten::Argument& argument, Name name);
  Expr to_expr(const aten::Argument& argument, Name name);
  void require_shape(const Shape& shape);

  Scope& scope_;
  const aten::Node& node_;
  std::vector<bool> read_;
  StandIns stand_ins_;
};

}  // namespace pumice::ops
