// Transcendental functions to a few units in the last place. Vulkan's own are undefined at the
// edges, and bound only their absolute error near a zero.

#define PI 3.14159265358979

vec4 where_not_negative(vec4 x, vec4 y) {
  return choose(greaterThanEqual(x, vec4(0.0)), y, vec4(NAN));
}

vec4 op_sqrt(vec4 x) { return where_not_negative(x, sqrt(x)); }

vec4 op_rsqrt(vec4 x) {
  return choose(to_bool(x), where_not_negative(x, inversesqrt(x)), with_sign_of(vec4(INFINITY), x));
}

vec4 op_exp(vec4 x) { return choose(is_nan(x), x, exp(x)); }

vec4 op_expm1(vec4 x) {
  vec4 series = 1.0 / 5040.0 + x * (1.0 / 40320.0);
  series = 1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0 + x * series));
  series = x + x * x * (0.5 + x * (1.0 / 6.0 + x * series));
  return choose(lessThan(abs(x), vec4(0.5)), series, op_exp(x) - 1.0);
}

// log(x), given also x - 1, which is the more exact of the two near 1.
vec4 logarithm(vec4 x, vec4 above_one) {
  vec4 s = above_one / (above_one + 2.0), z = s * s;
  vec4 series = 1.0 / 7.0 + z * (1.0 / 9.0 + z * (1.0 / 11.0 + z * (1.0 / 13.0)));
  series = 2.0 * s * (1.0 + z * (1.0 / 3.0 + z * (1.0 / 5.0 + z * series)));
  vec4 y = choose(lessThan(abs(above_one), vec4(0.5)), series, log(x));
  return where_not_negative(x, choose(to_bool(x), choose(is_infinite(x), x, y), vec4(-INFINITY)));
}

vec4 op_log(vec4 x) { return logarithm(x, x - 1.0); }
vec4 op_log1p(vec4 x) { return logarithm(x + 1.0, x); }

vec4 op_sigmoid(vec4 x) { return choose(is_nan(x), x, 1.0 / (1.0 + exp(min(-x, 88.0)))); }

vec4 op_tanh(vec4 x) {
  vec4 grown = op_expm1(2.0 * min(abs(x), 10.0));
  vec4 size = choose(lessThan(abs(x), vec4(9.0)), grown / (grown + 2.0), vec4(1.0));
  return choose(is_nan(x), x, with_sign_of(size, x));
}

vec4 op_pow(vec4 base, vec4 exponent) {
  vec4 size = abs(base), count = abs(exponent);
  bvec4 whole = op_equal(exponent, trunc(exponent));
  // Small whole powers by squaring, which is exact where the result is representable.
  vec4 product = vec4(1.0), square = size;
  ivec4 bits = ivec4(min(count, 64.0));
  [[unroll]] for (int bit = 0; bit < 5; ++bit, square *= square) {
    product = choose(bvec4(bits >> bit & 1), product * square, product);
  }
  product = choose(is_negative(exponent), op_div(vec4(1.0), product), product);
  vec4 power = choose(both(whole, lessThan(count, vec4(32.0))), product,
                      op_exp(exponent * op_log(size)));
  power = choose(both(equal(size, vec4(1.0)), either(whole, not(is_negative(base)))), vec4(1.0), power);
  bvec4 odd = both(whole, equal(fract(count * 0.5), vec4(0.5)));
  bvec4 complex = both(not(whole), both(lessThan(base, vec4(0.0)), is_finite(base)));
  return choose(complex, vec4(NAN), choose(odd, with_sign_of(power, base), power));
}

vec4 op_atan2(vec4 y, vec4 x) {
  vec4 low = min(abs(x), abs(y)), high = max(abs(x), abs(y));
  vec4 t = choose(to_bool(high), choose(op_equal(low, high), vec4(1.0), low / high), vec4(0.0));
  bvec4 upper = greaterThan(t, vec4(0.41421356));
  t = choose(upper, (t - 1.0) / (t + 1.0), t);
  vec4 series = vec4(0.0);
  [[unroll]] for (int n = 15; n > 0; n -= 2) series = 1.0 / float(n) - t * t * series;
  vec4 angle = t * series + choose(upper, vec4(PI / 4.0), vec4(0.0));
  angle = choose(greaterThan(abs(y), abs(x)), PI / 2.0 - angle, angle);
  angle = choose(is_negative(x), PI - angle, angle);
  return choose(either(is_nan(x), is_nan(y)), vec4(NAN), with_sign_of(angle, y));
}

// erfc(x) for x >= 0 as t * exp(-x^2 + p(t)) with t = 2 / (2 + x); p is a least-squares fit.
vec4 gaussian_tail(vec4 x) {
  x = min(x, 11.0);
  vec4 t = 2.0 / (2.0 + x);
  vec4 p = 1.24889581 + t * (-0.720087768 + t * 0.152152414);
  p = -0.0519280469 + t * (0.0204061044 + t * (-0.818513412 + t * p));
  p = -1.26546883 + t * (0.999061695 + t * (0.382915306 + t * (0.05256678 + t * p)));
  return t * exp(p - x * x);
}

vec4 op_erfc(vec4 x) {
  vec4 tail = gaussian_tail(abs(x));
  return choose(is_nan(x), x, choose(is_negative(x), 2.0 - tail, tail));
}

vec4 op_erf(vec4 x) {
  vec4 z = x * x;
  vec4 series = 0.1 + z * (-1.0 / 42.0 + z * (1.0 / 216.0 - z * (1.0 / 1320.0)));
  series = 1.12837916709551 * x * (1.0 + z * (-1.0 / 3.0 + z * series));
  // NaN fails the comparison and takes the series, which keeps it.
  return choose(greaterThan(z, vec4(0.25)), with_sign_of(1.0 - gaussian_tail(abs(x)), x), series);
}

// The logarithm of the lower tail is a polynomial, which is fitted so that the tail times x is right
// to 1e-7. Beyond the fit it goes on falling.
vec4 op_normal_cdf(vec4 x) {
  vec4 t = abs(x);
  vec4 p = -1.91748578e-4 + t * (-1.61275469e-4 + t * (3.37340552e-5 - t * 2.33464637e-6));
  p = -1.15110604 + t * (-0.459198269 + t * (-0.0525336529 + t * (7.12692391e-3 + t * p)));
  vec4 tail = exp2(t * p - 1.0);
  return choose(lessThan(x, vec4(0.0)), tail, 1.0 - tail);
}
