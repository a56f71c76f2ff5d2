#include <algorithm>

#include "ir/fail.hpp"
#include "ops/lower/call.hpp"
#include "ops/lower/scope.hpp"

// What a call adds to the graph.
namespace pumice::ops {
namespace {

/// `Term::indices` has 64 bits, one for each dimension of a node's result and of its inner loop.
constexpr size_t max_rank = 24;
/// Far beyond any device, yet small enough that sizes in bytes cannot overflow.
constexpr double max_elements = 1e15;

std::string fill_in(std::string message, const std::vector<Expr>& values) {
  for (const Expr& value : values) {
    const size_t at = message.find("{}");
    if (at != std::string::npos) message.replace(at, 2, value.to_string());
  }
  return message;
}

Term epilogue_term(const Body& body, DType type, const Shape& shape, DType dtype) {
  const Term result = Term::result(type);
  const Term term = body ? body(result, variables(shape)) : result;
  const bool exact = term.type() == (is_float(dtype) ? DType::float32 : dtype);
  return exact ? term : cast(term, is_float(dtype) ? DType::float32 : dtype);
}

}  // namespace

void Call::require(const Expr& condition, std::string_view message, std::vector<Expr> values) {
  if (proven(condition)) return;
  if (condition == 0) throw FormatError(fill_in(std::string(message), values));
  std::string prefix = label();
  std::erase(prefix, '{');
  scope_.require({condition, fmt::format("{}: {}", prefix, message), std::move(values)});
}

void Call::require_rank(const Value& x, int low, int high) {
  if (x.rank() >= low && x.rank() <= high) return;
  const int bound = std::clamp(x.rank(), low, std::max(low, high));
  const char* relation = x.rank() < low ? "at least " : "at most ";
  fail<FormatError>("expected {}{} dimensions, not shape {}", low == high ? "" : relation, bound,
                    to_string(x.shape()));
}

void Call::require_shape(const Shape& shape) {
  if (shape.size() > max_rank) fail<UnsupportedError>("rank {} is too high", shape.size());
  double elements = 1;
  for (const Expr& size : shape) {
    require(less_equal(0, size), "size {} is negative", {size});
    elements *= static_cast<double>(std::max<int64_t>(size.range().min, 1));
  }
  if (elements > max_elements) fail<UnsupportedError>("shape {} is too large", to_string(shape));
}

int Call::fault(std::string_view message) {
  scope_.graph.faults.push_back(fmt::format("{}: {}", label(), message));
  return static_cast<int>(scope_.graph.faults.size()) - 1;
}

void Call::keep_digits() { scope_.graph.sources.back().keeps_digits = true; }

Value Call::generate(const Shape& shape, DType dtype, const Element& element) {
  require_shape(shape);
  // An empty tensor has no index at which to ask.
  if (numel(shape) == 0) return {this, shape, dtype, Term(0)};
  return {this, shape, dtype, element(variables(shape))};
}

Value Call::full(const Shape& shape, DType dtype, const Value& fill) {
  return expand(*this, fill.to(dtype), shape);
}

Value Call::add(Node node) {
  const Shape shape = node.shape;
  const DType dtype = node.dtype;
  return {this, shape, dtype, scope_.graph.load(scope_.add(std::move(node)), variables(shape))};
}

Value Call::store(const Value& x) {
  return {this, x.shape(), x.dtype(), scope_.graph.load(node_of(*this, x), variables(x.shape()))};
}

Value Call::reduce(Op combine, const Shape& shape, DType dtype, const Shape& inner,
                   const InnerElement& operand, const Body& body) {
  require_shape(shape);
  require_shape(inner);
  if (numel(shape) == 0) return full(shape, dtype, 0);
  const Term term = operand(variables(shape), variables(inner, static_cast<int>(shape.size())));
  Term epilogue = epilogue_term(body, term.type(), shape, dtype);
  if (numel(inner) == 0 || numel(inner) == 1) {
    const Term only = numel(inner) == 0 ? identity_of(combine, term.type()) : term;
    epilogue = rewrite(epilogue, [&](const Term& t) { return t.op() == Op::result ? only : t; });
    return store({this, shape, dtype, epilogue});
  }
  return add({.kind = Kind::reduce,
              .shape = shape,
              .dtype = dtype,
              .inner = inner,
              .operands = {{Role::element, term}},
              .body = epilogue,
              .combine = combine});
}

Value Call::matmul(const Shape& shape, DType dtype, const Shape& inner, const InnerElement& lhs,
                   const InnerElement& rhs, const Body& body) {
  require_shape(shape);
  require_shape(inner);
  // The matmul kernels compute in floats, and with K at most 1 there is nothing to tile.
  if (!is_float(dtype) || numel(shape) == 0 || numel(inner) == 0 || numel(inner) == 1) {
    const DType type = dtype == DType::boolean ? DType::int32 : compute_type(dtype);
    const auto product = [&](const Index& i, const Index& k) {
      return cast(lhs(i, k), type) * cast(rhs(i, k), type);
    };
    return reduce(Op::add, shape, dtype, inner, product, body);
  }
  const Index i = variables(shape);
  const Index k = variables(inner, static_cast<int>(shape.size()));
  return add({.kind = Kind::matmul,
              .shape = shape,
              .dtype = dtype,
              .inner = inner,
              .operands = {{Role::lhs, cast(lhs(i, k), DType::float32)},
                           {Role::rhs, cast(rhs(i, k), DType::float32)}},
              .body = epilogue_term(body, DType::float32, shape, dtype)});
}

Value Call::row(Norm norm, const Value& x, std::vector<int> axes, double epsilon,
                const Body& body) {
  const Value input = floating(x);
  if (numel(x.shape()) == 0) return full(x.shape(), input.dtype(), 0);
  if (x.rank() == 0) {
    const auto scalar = [&](const Term& result, const Index&) { return body(result, {}); };
    return reshape(row(norm, expand(*this, x, {1}), {0}, epsilon, body ? scalar : Body()), {});
  }
  std::ranges::sort(axes);
  return add({.kind = Kind::row,
              .shape = x.shape(),
              .dtype = input.dtype(),
              .operands = {{Role::element, input.term()}},
              .body = epilogue_term(body, DType::float32, x.shape(), input.dtype()),
              .norm = norm,
              .axes = std::move(axes),
              .epsilon = epsilon});
}

}  // namespace pumice::ops
