// Host-known doubles, carried as their bits in an Expr.
#include <bit>
#include <cmath>

#include "ir/symbolic/expr.hpp"

namespace pumice {
namespace {

using Arguments = std::span<const int64_t>;

double real(int64_t bits) { return std::bit_cast<double>(bits); }

int64_t bits(double value) { return std::bit_cast<int64_t>(value); }

// Saturates, as converting NaN or a value out of range is undefined.
int64_t integer(double value) {
  constexpr double limit = 4e18;
  return std::isnan(value) ? 0 : static_cast<int64_t>(std::fmax(-limit, std::fmin(value, limit)));
}

Expr call(const char* name, int64_t (*function)(Arguments), std::vector<Expr> arguments) {
  return Expr::host({name, function, {}}, std::move(arguments));
}

}  // namespace

Real Real::of(double value) { return {pumice::bits(value)}; }

Real Real::of(const Expr& integer) {
  auto convert = [](Arguments x) { return pumice::bits(static_cast<double>(x[0])); };
  return {call("float", convert, {integer})};
}

std::optional<double> Real::constant() const {
  return bits.constant() ? std::optional(real(bits.offset())) : std::nullopt;
}

Real operator+(const Real& a, const Real& b) {
  return {call("add", [](Arguments x) { return bits(real(x[0]) + real(x[1])); }, {a.bits, b.bits})};
}

Real operator-(const Real& a, const Real& b) {
  return {call("sub", [](Arguments x) { return bits(real(x[0]) - real(x[1])); }, {a.bits, b.bits})};
}

Real operator*(const Real& a, const Real& b) {
  return {call("mul", [](Arguments x) { return bits(real(x[0]) * real(x[1])); }, {a.bits, b.bits})};
}

Real operator/(const Real& a, const Real& b) {
  return {call("div", [](Arguments x) { return bits(real(x[0]) / real(x[1])); }, {a.bits, b.bits})};
}

Real pow(const Real& a, const Real& b) {
  auto power = [](Arguments x) { return bits(std::pow(real(x[0]), real(x[1]))); };
  return {call("pow", power, {a.bits, b.bits})};
}

Real to_single(const Real& value) {
  auto narrow = [](Arguments x) { return bits(static_cast<float>(real(x[0]))); };
  return {call("single", narrow, {value.bits})};
}

Expr less(const Real& a, const Real& b) {
  auto compare = [](Arguments x) { return int64_t{real(x[0]) < real(x[1])}; };
  return Expr::host({"less", compare, {0, 1}}, {a.bits, b.bits});
}

Expr floor(const Real& value) {
  return call("floor", [](Arguments x) { return integer(std::floor(real(x[0]))); }, {value.bits});
}

Expr ceil(const Real& value) {
  return call("ceil", [](Arguments x) { return integer(std::ceil(real(x[0]))); }, {value.bits});
}

Expr trunc(const Real& value) {
  return call("trunc", [](Arguments x) { return integer(real(x[0])); }, {value.bits});
}

Expr round(const Real& value) {
  auto nearest = [](Arguments x) { return integer(std::nearbyint(real(x[0]))); };
  return call("round", nearest, {value.bits});
}

}  // namespace pumice
