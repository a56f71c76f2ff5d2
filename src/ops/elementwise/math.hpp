#pragma once

#include <limits>
#include <numbers>

#include "ops/lower/table.hpp"

// Elementwise functions that several families build on, with PyTorch's semantics.
namespace pumice::ops {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr double pi = std::numbers::pi;
/// Beyond this, x * x + 1 equals x * x in float32.
constexpr double swamps_one = 1e8;

Value abs(const Value& x);
// These leave integers as they are.
Value floor(const Value& x);
Value ceil(const Value& x);
Value trunc(const Value& x);
Value round(const Value& x);

Value sqrt(const Value& x);
Value rsqrt(const Value& x);
Value exp(const Value& x);
Value expm1(const Value& x);
Value log(const Value& x);
Value log1p(const Value& x);
Value sin(const Value& x);
Value cos(const Value& x);
Value sinh(const Value& x);
Value cosh(const Value& x);
Value asinh(const Value& x);
Value tanh(const Value& x);
Value sigmoid(const Value& x);
Value erf(const Value& x);
Value erfc(const Value& x);
Value atan2(const Value& y, const Value& x);
Value hypot(const Value& a, const Value& b);

Value is_nan(const Value& x);
Value is_inf(const Value& x);
Value sign_bit(const Value& x);
Value copysign(const Value& magnitude, const Value& sign);
/// -x, for a float whose zeros must change their sign too.
Value flip_sign(const Value& x);
/// A float32's bits as an int32, or the reverse.
Value bit_cast(const Value& x);

Value square(const Value& x);
/// Common constant exponents become products and roots.
Value pow(const Value& base, const Value& exponent);
/// Exact for integers.
Value exp2(const Value& x);
/// x * log(y), and 0 where x is.
Value xlogy(const Value& x, const Value& y);
Value log_sigmoid(const Value& x);
Value relu(const Value& x);

/// `x * factor`, with no product where that is the number 1.
Value scaled(const Value& x, const Value& factor);
/// Whether `x` is a number that is known to equal `value`.
bool is_literal(const Value& x, double value);
/// The largest finite value of a float type, as far as float32 can hold it.
double largest_finite(DType dtype);
/// Those of a float type's mantissa, with the implied one, as far as float32 has them.
int significant_bits(DType dtype);

/// `x`, in calls that are an InputError with this message if `bad`, which broadcasts to it, holds.
Value unless_fault(Call& call, const Value& x, const Value& bad, std::string_view message);

/// The operator that applies `function` to the argument "self".
Operator unary(std::function<Value(const Value&)> function);
/// The same after making integers float32.
Operator float_unary(std::function<Value(const Value&)> function);
/// The operator that applies `function` to "self" and "other".
Operator binary(std::function<Value(const Value&, const Value&)> function);
/// The same after promoting both to one float type.
Operator float_binary(std::function<Value(const Value&, const Value&)> function);

}  // namespace pumice::ops
