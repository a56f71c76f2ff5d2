#pragma once

#include "ops/lower/table.hpp"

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

/// Applies a linear function of real tensors to both parts.
Complex each_part(const Complex& z, const std::function<Value(const Value&)>& function);

}  // namespace pumice::ops
