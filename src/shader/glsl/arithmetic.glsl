// Exact elementwise functions on floats, ints and bools, with PyTorch's results where GLSL leaves
// them undefined.

#define FOR_NUMBERS(T)                 \
  T op_neg(T a) { return -a; }         \
  T op_abs(T a) { return abs(a); }     \
  T op_add(T a, T b) { return a + b; } \
  T op_sub(T a, T b) { return a - b; } \
  T op_mul(T a, T b) { return a * b; }
FOR_NUMBERS(vec4)
FOR_NUMBERS(ivec4)

// Drivers reason that abs(x) >= 0 whatever x is, so NaN is ruled out by its bits.
bvec4 ordered(vec4 a, vec4 b) { return not(either(is_nan(a), is_nan(b))); }
// Fast math takes it that nothing equals infinity, so equal bits count too.
bvec4 op_equal(vec4 a, vec4 b) {
  return both(either(equal(a, b), equal(floatBitsToInt(a), floatBitsToInt(b))), ordered(a, b));
}
bvec4 op_less(vec4 a, vec4 b) { return both(lessThan(a, b), ordered(a, b)); }
bvec4 op_less_equal(vec4 a, vec4 b) { return both(lessThanEqual(a, b), ordered(a, b)); }
bvec4 op_equal(ivec4 a, ivec4 b) { return equal(a, b); }
bvec4 op_less(ivec4 a, ivec4 b) { return lessThan(a, b); }
bvec4 op_less_equal(ivec4 a, ivec4 b) { return lessThanEqual(a, b); }

vec4 op_minimum(vec4 a, vec4 b) { return choose(either(lessThan(a, b), is_nan(a)), a, b); }
vec4 op_maximum(vec4 a, vec4 b) { return choose(either(greaterThan(a, b), is_nan(a)), a, b); }
vec4 op_floor(vec4 x) { return floor(x); }
vec4 op_ceil(vec4 x) { return ceil(x); }
vec4 op_trunc(vec4 x) { return trunc(x); }
vec4 op_round(vec4 x) {
  vec4 nearest = roundEven(x);
#if SOFTWARE
  // With vectors wider than the processor's, lavapipe rounds halves away from zero.
  return choose(equal(abs(nearest - x), vec4(0.5)), 2.0 * roundEven(0.5 * x), nearest);
#else
  return nearest;
#endif
}
bvec4 op_is_nan(vec4 x) { return is_nan(x); }
bvec4 op_sign_bit(vec4 x) { return is_negative(x); }

vec4 op_div(vec4 a, vec4 b) {
#if SOFTWARE
  return a / b;
#else
  // GPUs multiply by a reciprocal, which must not underflow, and then 21 / 7 may fall short of 3.
  // One Newton step mends that.
  vec4 scale = choose(greaterThan(abs(b), vec4(8e37)), vec4(0.25), vec4(1.0));
  a *= scale;
  b *= scale;
  vec4 reciprocal = 1.0 / b;
  precise vec4 rough = a / b;
  precise vec4 refined = fma(fma(-rough, b, a), reciprocal, rough);
  return choose(both(is_finite(refined), to_bool(rough)), refined, rough);
#endif
}

// Long division of the mantissas, for finite a and finite b other than zero.
float exact_fmod(float a, float b) {
  if (abs(a) < abs(b)) return abs(a);
  int exponent_a, exponent_b;
  uint rest = uint(frexp(abs(a), exponent_a) * 16777216.0);
  uint divisor = max(uint(frexp(abs(b), exponent_b) * 16777216.0), 1u);
  for (int left = min(exponent_a - exponent_b, 300); left > 0; left -= 8) {
    rest = (rest << min(left, 8)) % divisor;
  }
  return ldexp(float(rest % divisor) * (1.0 / 16777216.0), exponent_b);
}

vec4 op_fmod(vec4 a, vec4 b) {
  vec4 rest = vec4(exact_fmod(a.x, b.x), exact_fmod(a.y, b.y), exact_fmod(a.z, b.z),
                   exact_fmod(a.w, b.w));
  bvec4 defined = both(is_finite(a), both(to_bool(b), not(is_nan(b))));
  return choose(defined, with_sign_of(rest, a), vec4(NAN));
}

ivec4 op_minimum(ivec4 a, ivec4 b) { return min(a, b); }
ivec4 op_maximum(ivec4 a, ivec4 b) { return max(a, b); }
ivec4 op_bit_not(ivec4 a) { return ~a; }
ivec4 op_bit_and(ivec4 a, ivec4 b) { return a & b; }
ivec4 op_bit_or(ivec4 a, ivec4 b) { return a | b; }
ivec4 op_bit_xor(ivec4 a, ivec4 b) { return a ^ b; }
vec4 op_field(ivec4 word, ivec4 at, ivec4 width) {
  return vec4(word << (32 - at - width) >> (32 - width));
}

ivec4 op_shift_right(ivec4 a, ivec4 b) { return a >> min(uvec4(b), 31u); }
ivec4 op_shift_left(ivec4 a, ivec4 b) {
  return choose(lessThan(uvec4(b), uvec4(32)), a << (b & 31), ivec4(0));
}

ivec4 op_div(ivec4 a, ivec4 b) {
  ivec4 size = ivec4(uvec4(abs(a)) / max(uvec4(abs(b)), 1u));
  return choose(lessThan(a ^ b, ivec4(0)), -size, size);
}

ivec4 op_fmod(ivec4 a, ivec4 b) { return a - op_div(a, b) * b; }

ivec4 op_pow(ivec4 base, ivec4 exponent) {
  // A negative power is zero, but for bases 1 and -1.
  bvec4 vanishes = both(lessThan(exponent, ivec4(0)), notEqual(abs(base), ivec4(1)));
  ivec4 power = ivec4(1);
  for (uvec4 left = uvec4(exponent); left != uvec4(0); left >>= 1, base *= base) {
    power = choose(bvec4(left & 1u), power * base, power);
  }
  return choose(vanishes, ivec4(0), power);
}

bvec4 op_minimum(bvec4 a, bvec4 b) { return both(a, b); }
bvec4 op_maximum(bvec4 a, bvec4 b) { return either(a, b); }
bvec4 op_bit_not(bvec4 a) { return not(a); }
bvec4 op_bit_and(bvec4 a, bvec4 b) { return both(a, b); }
bvec4 op_bit_or(bvec4 a, bvec4 b) { return either(a, b); }
bvec4 op_bit_xor(bvec4 a, bvec4 b) { return notEqual(a, b); }
bvec4 op_equal(bvec4 a, bvec4 b) { return equal(a, b); }
