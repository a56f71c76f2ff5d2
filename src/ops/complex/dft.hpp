#pragma once

#include "ops/lower/table.hpp"

namespace pumice::ops {

/// The sign of the exponent.
enum class Direction { forward = -1, inverse = 1 };

/// The discrete Fourier transform along `dim`, unscaled, of any length from 1 on.
Complex dft(Call& call, const Complex& z, int dim, Direction direction);

/// Of a real signal: the frequencies up to half its length.
Complex real_dft(Call& call, const Value& x, int dim, Direction direction);

/// The real signal of `length` whose spectrum starts with `z`, which has length / 2 + 1 elements.
Value hermitian_dft(Call& call, const Complex& z, int dim, const Expr& length, Direction direction);

}  // namespace pumice::ops
