#include <cstring>
#include <limits>

#include "ops/lower/call.hpp"
#include "ops/lower/scope.hpp"

// `.item()`: follows one element back through the graph to sizes, constants and integer inputs, or
// else has the host read it from the GPU.
namespace pumice::ops {
namespace {

template <class Integer>
Range range_of() {
  return {std::numeric_limits<Integer>::min(), std::numeric_limits<Integer>::max()};
}

Range range_of(DType dtype) {
  switch (dtype) {
    case DType::boolean:
      return {0, 1};
    case DType::uint8:
      return range_of<uint8_t>();
    case DType::int8:
      return range_of<int8_t>();
    case DType::int16:
      return range_of<int16_t>();
    case DType::int32:
      return range_of<int32_t>();
    default:
      return {};
  }
}

template <class Stored>
Stored element(const Node& weight, int64_t position) {
  Stored value{};
  std::memcpy(&value, weight.bytes.span.data() + position * sizeof(Stored), sizeof(Stored));
  return value;
}

std::optional<Number> weight_element(const Node& weight, const Index& index) {
  const Expr position = flatten(index, weight.shape);
  const auto at = position.constant();
  if (!at || !proven(within(position, numel(weight.shape)))) return std::nullopt;
  switch (weight.dtype) {
    case DType::int64:
      return Number::integer(element<int64_t>(weight, *at));
    case DType::int32:
      return Number::integer(element<int32_t>(weight, *at));
    case DType::int16:
      return Number::integer(element<int16_t>(weight, *at));
    case DType::int8:
      return Number::integer(element<int8_t>(weight, *at));
    case DType::uint8:
    case DType::boolean:
      return Number::integer(element<uint8_t>(weight, *at));
    case DType::float64:
      return Number::real(Real::of(element<double>(weight, *at)));
    case DType::float32:
      return Number::real(Real::of(double{element<float>(weight, *at)}));
    case DType::float16:
      return Number::real(Real::of(double{half_to_float(element<uint16_t>(weight, *at))}));
    case DType::bfloat16:
      return Number::real(Real::of(double{bfloat_to_float(element<uint16_t>(weight, *at))}));
    default:
      return std::nullopt;
  }
}

class HostEvaluator {
 public:
  /// Without `commit` it is a dry run, which adds no symbol and no requirement to the graph.
  HostEvaluator(Call& call, bool commit)
      : call_(call), graph_(call.scope().graph), commit_(commit) {}

  std::optional<Number> evaluate(const Term& term) {
    if (--budget_ < 0) return std::nullopt;
    for (const Expr& expr : term.exprs()) {
      if (!expr.on_host()) return std::nullopt;
    }
    const bool real = term.type() == DType::float32;
    switch (term.op()) {
      case Op::constant:
        return real ? Number::real(Real::of(term.real())) : Number::integer(term.integer());
      case Op::index:
        return Number::integer(term.exprs()[0]);
      case Op::host_real:
        return Number::real(to_single(Real{term.exprs()[0]}));
      case Op::load:
        return load(term.node(), term.exprs());
      default:
        break;
    }
    std::vector<Expr> args;
    for (const Term& arg : term.args()) {
      const auto number = real || arg.type() == DType::float32 ? std::nullopt : evaluate(arg);
      if (!number) return std::nullopt;
      args.push_back(number->bits);
    }
    const auto value = integer_function(term, args);
    return value ? std::optional(Number::integer(*value)) : std::nullopt;
  }

 private:
  std::optional<Number> load(NodeId id, const Index& index) {
    const Node& node = graph_.nodes[id];
    if (node.kind == Kind::map) return evaluate(substitute(node.body, index));
    if (node.kind == Kind::weight) {
      if (call_.scope().changing_buffers.contains(node.name)) return std::nullopt;
      if (commit_) call_.scope().read_at_load.insert(id);
      return weight_element(node, index);
    }
    if (node.kind != Kind::input || is_float(node.dtype) || numel(node.shape) != 1) {
      return std::nullopt;
    }
    for (auto& [port, input] : graph_.inputs) {
      if (input != id) continue;
      if (port.value) return Number::integer(*port.value);
      const Range range = range_of(port.dtype);
      const Expr symbol = Expr::symbol(static_cast<int>(graph_.symbols.size()), port.name, range);
      if (commit_) {
        graph_.symbols.push_back({port.name, range});
        port.value = symbol;
      }
      return Number::integer(symbol);
    }
    return std::nullopt;
  }

  /// The GPU would wrap a value beyond its dtype and the host would not, so such a call is refused.
  Expr without_overflow(const Expr& value, DType dtype) {
    if (dtype == DType::boolean) return negate(equal(value, 0));
    if (dtype != DType::int64 && commit_) {
      const Range range = range_of(dtype);
      call_.require(both(less_equal(range.min, value), less_equal(value, range.max)),
                    "{} overflows its type", {value});
    }
    return value;
  }

  std::optional<Expr> integer_function(const Term& term, const std::vector<Expr>& args) {
    const bool logical = term.type() == DType::boolean;
    switch (term.op()) {
      case Op::cast:
        return without_overflow(args[0], term.target());
      case Op::guard:
        return choose(term.exprs()[0], args[0], args[1]);
      case Op::select:
        return choose(args[0], args[1], args[2]);
      case Op::neg:
        return without_overflow(-args[0], term.type());
      case Op::add:
        return without_overflow(args[0] + args[1], term.type());
      case Op::sub:
        return without_overflow(args[0] - args[1], term.type());
      case Op::mul:
        return without_overflow(args[0] * args[1], term.type());
      case Op::minimum:
        return min(args[0], args[1]);
      case Op::maximum:
        return max(args[0], args[1]);
      case Op::equal:
        return equal(args[0], args[1]);
      case Op::less:
        return less(args[0], args[1]);
      case Op::less_equal:
        return less_equal(args[0], args[1]);
      case Op::bit_not:
        return logical ? negate(args[0]) : -args[0] - 1;
      case Op::bit_and:
        return logical ? std::optional(both(args[0], args[1])) : std::nullopt;
      case Op::bit_or:
        return logical ? std::optional(either(args[0], args[1])) : std::nullopt;
      default:
        return std::nullopt;
    }
  }

  Call& call_;
  Graph& graph_;
  bool commit_;
  /// Bounds both the time and the depth of recursion.
  int budget_ = 500;
};

}  // namespace

std::optional<Number> Call::host_value(const Value& x) {
  if (numel(x.shape()) != 1) return std::nullopt;
  const Term term = x.at(Index(x.rank(), 0));
  if (!HostEvaluator(*this, false).evaluate(term)) return std::nullopt;
  auto number = HostEvaluator(*this, true).evaluate(term);
  if (number && x.dtype() == DType::boolean) {
    return Number::boolean(negate(equal(number->bits, 0)));
  }
  return number;
}

Expr Call::read_back(const Value& x, Range range, int64_t typical) {
  if (range.min == range.max) return range.min;
  const Expr symbol = scope_.add_symbol(range, typical);
  scope_.add_step({.readings = {{symbol_id(symbol), scalar_copy(*this, x)}}});
  return symbol;
}

Number Call::item(const Value& x) {
  if (const auto number = host_value(x)) return *number;
  require(equal(numel(x.shape()), 1), "a tensor of {} elements is no number", {numel(x.shape())});
  if (is_float(x.dtype())) {
    return Number::real({read_back(x, {}, *Real::of(1.0).bits.constant())});
  }
  const Expr value = read_back(x, range_of(x.dtype()), 1);
  return x.dtype() == DType::boolean ? Number::boolean(value) : Number::integer(value);
}

}  // namespace pumice::ops
