#pragma once

#include "ops/reduce/reduce.hpp"

// Arithmetic on the parts of complex tensors. Real operands cost only what they must.
namespace pumice::ops {

/// Its imaginary part is the number 0.
bool is_real(const Complex& z);

Complex operator+(const Complex& a, const Complex& b);
Complex operator-(const Complex& a, const Complex& b);
Complex operator-(const Complex& z);
Complex operator*(const Complex& a, const Complex& b);
Complex operator/(const Complex& a, const Complex& b);
Complex conjugate(const Complex& z);
Value magnitude(const Complex& z);
Value squared_magnitude(const Complex& z);
Value is_origin(const Complex& z);
/// z / |z|, and 0 at 0.
Complex direction_of(const Complex& z);
Complex polar(const Value& size, const Value& angle);
Complex complex_exp(const Complex& z);
Complex complex_log(const Complex& z);
/// `where`, which is real if both sides are.
Complex either_of(const Value& condition, const Complex& a, const Complex& b);

/// Applies a linear function of real tensors to both parts.
Complex each_part(const Complex& z, const std::function<Value(const Value&)>& function);

/// Sums and products along axes of `z`, whose parts have one shape.
Complex sum(Call& call, const Complex& z, const Axes& axes);
Complex product(Call& call, const Complex& z, const Axes& axes);

}  // namespace pumice::ops
