#include "ops/lower/complex.hpp"

#include <algorithm>

#include "ir/fail.hpp"
#include "ops/lower/scope.hpp"

namespace pumice::ops {

namespace {

// One formula for both parts, if they differ only in where they load. A kernel then loads a number
// whole, and the formula can join its producer's epilogue.
std::optional<Term> common_formula(const Expr& part, const Term& real, const Term& imag,
                                   int depth) {
  if (real == imag) return real;
  if (depth == 0 || real.op() != imag.op() || real.type() != imag.type()) return std::nullopt;
  if (real.op() == Op::load && real.node() == imag.node()) {
    Index index = real.exprs();
    for (size_t dim = 0; dim < index.size(); ++dim) {
      const Expr apart = imag.exprs()[dim] - index[dim];
      if (!apart.constant()) return std::nullopt;
      index[dim] = index[dim] + part * apart;
    }
    return real.with({}, index);
  }
  if (real.args().empty() || real != imag.with(real.args(), imag.exprs())) return std::nullopt;
  std::vector<Term> args;
  for (size_t i = 0; i < real.args().size(); ++i) {
    const auto arg = common_formula(part, real.args()[i], imag.args()[i], depth - 1);
    if (!arg) return std::nullopt;
    args.push_back(*arg);
  }
  return real.with(args, real.exprs());
}

}  // namespace

Value to_pairs(Call& call, const Complex& z) {
  const DType dtype = result_type({floating(z.real), z.imag});
  if (size_of(dtype) < 4) fail<UnsupportedError>("complex numbers of halves are not supported");
  Shape shape = broadcast_shapes(call, z.real.shape(), z.imag.shape());
  const Value real = expand(call, z.real.as(dtype), shape);
  const Value imag = expand(call, z.imag.as(dtype), shape);
  shape.emplace_back(2);
  return call.generate(shape, dtype, [&](const Index& i) {
    const Index element(i.begin(), i.end() - 1);
    constexpr int depth = 4;
    const Term real_part = real.at(element);
    const Term imag_part = imag.at(element);
    const auto common = common_formula(i.back(), real_part, imag_part, depth);
    return common ? *common : guard(equal(i.back(), 0), real_part, imag_part);
  });
}

Complex from_pairs(const Value& pairs) {
  const Shape shape(pairs.shape().begin(), pairs.shape().end() - 1);
  const auto part = [&](int which) {
    return pairs.call()->generate(shape, pairs.dtype(), [&](Index index) {
      index.emplace_back(which);
      return pairs.at(index);
    });
  };
  return {part(0), part(1)};
}

bool is_complex(const Scope& scope, const aten::Argument& argument) {
  if (const auto* list = std::get_if<aten::Argument::List>(&argument.value)) {
    return std::ranges::any_of(*list, [&](const auto& item) { return is_complex(scope, item); });
  }
  if (const auto* ref = std::get_if<aten::Ref>(&argument.value)) {
    const auto* tensor = std::get_if<TensorRef>(&scope.slot(ref->id));
    return tensor != nullptr && scope.is_complex(*tensor);
  }
  if (const auto* dtype = std::get_if<DType>(&argument.value)) return pumice::is_complex(*dtype);
  return std::holds_alternative<aten::ComplexNumber>(argument.value);
}

bool is_complex(Call& call, Call::Name name) {
  return call.has(name) && is_complex(call.scope(), call.argument(name));
}

bool involves_complex(const Call& call) {
  return std::ranges::any_of(call.node().arguments, [&](const aten::NamedArgument& named) {
    return is_complex(call.scope(), named.argument);
  });
}

Complex complex_operand(Call& call, const aten::Argument& argument) {
  if (const auto* number = std::get_if<aten::ComplexNumber>(&argument.value)) {
    const auto part = [&](double x) { return Value(Number::real(Real::of(x)), &call); };
    return {part(number->real), part(number->imag)};
  }
  const auto* ref = std::get_if<aten::Ref>(&argument.value);
  if (ref == nullptr || !is_complex(call.scope(), argument)) {
    return {call.to_tensor(argument, "operand")};
  }
  return from_pairs(call.scope().read(call, std::get<TensorRef>(call.scope().slot(ref->id))));
}

Complex complex_operand(Call& call, Call::Name name) {
  return complex_operand(call, call.argument(name));
}

}  // namespace pumice::ops
