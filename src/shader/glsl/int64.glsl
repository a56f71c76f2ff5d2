// 64-bit elements in pairs of words, so that int64 is exact on devices without 64-bit types.
// float64 is only stored this way: it is computed in float32.

struct long4 {
  uvec4 low;
  ivec4 high;
};

// A quad in memory: elements x and y, then z and w.
struct Raw8 {
  uvec4 xy;
  uvec4 zw;
};

uvec2 pick8(Raw8 bits, int component) {
  uvec4 pair = component < 2 ? bits.xy : bits.zw;
  return (component & 1) == 0 ? pair.xy : pair.zw;
}
Raw8 gather8(uvec2 x, uvec2 y, uvec2 z, uvec2 w) { return Raw8(uvec4(x, y), uvec4(z, w)); }

long4 decode_int64(Raw8 bits) {
  return long4(uvec4(bits.xy.xz, bits.zw.xz), ivec4(bits.xy.yw, bits.zw.yw));
}
Raw8 encode_int64(long4 x) {
  return Raw8(uvec4(x.low.x, x.high.x, x.low.y, x.high.y),
              uvec4(x.low.z, x.high.z, x.low.w, x.high.w));
}

vec4 decode_float64(Raw8 bits) {
  long4 x = decode_int64(bits);
  ivec4 exponent = (x.high >> 20 & 0x7ff) - 1023 + 127;
  ivec4 fraction = (x.high & 0xfffff) << 3 | ivec4(x.low >> 29);
  ivec4 round_up = ivec4((x.low & 0x1fffffffu) + 0x0fffffffu + uvec4(fraction & 1) >> 29);
  vec4 size = intBitsToFloat((exponent << 23 | fraction) + round_up);
  size = choose(greaterThan(exponent, ivec4(254)), vec4(INFINITY), size);
  size = choose(lessThan(exponent, ivec4(1)), vec4(0.0), size);
  size = choose(greaterThan(x.high & 0x7fffffff, ivec4(0x7ff00000)), vec4(NAN), size);
  return with_sign_of(size, intBitsToFloat(x.high));
}

Raw8 encode_float64(vec4 x) {
  ivec4 size = magnitude_bits(x);
  bvec4 normal = greaterThanEqual(size, ivec4(1 << 23));
  ivec4 rebias = choose(is_finite(x), ivec4(1023 - 127), ivec4(2047 - 255)) << 20;
  ivec4 high = choose(normal, (size >> 3) + rebias, ivec4(0)) | floatBitsToInt(x) & int(0x80000000u);
  return encode_int64(long4(choose(normal, uvec4(size) << 29, uvec4(0)), high));
}

long4 choose(bvec4 c, long4 a, long4 b) {
  return long4(choose(c, a.low, b.low), choose(c, a.high, b.high));
}

long4 to_int64(long4 x) { return x; }
long4 to_int64(ivec4 x) { return long4(uvec4(x), x >> 31); }
long4 to_int64(bvec4 x) { return to_int64(ivec4(x)); }
ivec4 to_int32(long4 x) { return ivec4(x.low); }
bvec4 to_bool(long4 x) { return bvec4(x.low | uvec4(x.high)); }
bvec4 is_negative(long4 x) { return lessThan(x.high, ivec4(0)); }
bvec4 fits_32_bits(long4 x) { return equal(x.high, ivec4(x.low) >> 31); }
ivec4 to_index(long4 x) { return choose(fits_32_bits(x), ivec4(x.low), x.high >> 31 ^ 0x7fffffff); }

long4 op_add(long4 a, long4 b) {
  uvec4 carry, low = uaddCarry(a.low, b.low, carry);
  return long4(low, a.high + b.high + ivec4(carry));
}
long4 op_sub(long4 a, long4 b) {
  return long4(a.low - b.low, a.high - b.high - ivec4(lessThan(a.low, b.low)));
}
long4 op_mul(long4 a, long4 b) {
  uvec4 high, low;
  umulExtended(a.low, b.low, high, low);
  return long4(low, ivec4(high) + ivec4(a.low) * b.high + a.high * ivec4(b.low));
}
long4 op_neg(long4 x) { return op_sub(to_int64(ivec4(0)), x); }
long4 op_abs(long4 x) { return choose(is_negative(x), op_neg(x), x); }

bvec4 op_equal(long4 a, long4 b) { return both(equal(a.low, b.low), equal(a.high, b.high)); }
bvec4 op_less(long4 a, long4 b) {
  return choose(equal(a.high, b.high), lessThan(a.low, b.low), lessThan(a.high, b.high));
}
bvec4 op_less_equal(long4 a, long4 b) { return not(op_less(b, a)); }
long4 op_minimum(long4 a, long4 b) { return choose(op_less(a, b), a, b); }
long4 op_maximum(long4 a, long4 b) { return choose(op_less(a, b), b, a); }

long4 op_bit_not(long4 a) { return long4(~a.low, ~a.high); }
long4 op_bit_and(long4 a, long4 b) { return long4(a.low & b.low, a.high & b.high); }
long4 op_bit_or(long4 a, long4 b) { return long4(a.low | b.low, a.high | b.high); }
long4 op_bit_xor(long4 a, long4 b) { return long4(a.low ^ b.low, a.high ^ b.high); }

long4 op_shift_left(long4 a, long4 b) {
  uvec4 count = uvec4(to_index(b)), n = count & 31u;
  long4 near = long4(a.low << n, a.high << n | ivec4(a.low >> 1 >> (31u - n)));
  long4 far = choose(lessThan(count, uvec4(64)), long4(uvec4(0), ivec4(near.low)), to_int64(ivec4(0)));
  return choose(lessThan(count, uvec4(32)), near, far);
}
long4 op_shift_right(long4 a, long4 b) {
  uvec4 count = min(uvec4(to_index(b)), 63u), n = count & 31u;
  long4 near = long4(a.low >> n | uvec4(a.high) << 1 << (31u - n), a.high >> n);
  return choose(lessThan(count, uvec4(32)), near, to_int64(near.high));
}

long4 op_div(long4 a, long4 b) {
  long4 quotient = op_abs(a), divisor = op_abs(b);
  if ((quotient.high | divisor.high) == ivec4(0)) {
    quotient.low /= max(divisor.low, 1u);
  } else {
    // Shift and subtract: the dividend leaves `quotient` at the top as the result enters below.
    long4 rest = to_int64(ivec4(0)), top_bit = long4(uvec4(0), ivec4(0x80000000u));
    for (int bit = 0; bit < 64; ++bit) {
      rest = op_add(op_add(rest, rest), to_int64(is_negative(quotient)));
      bvec4 fits = op_less_equal(op_bit_xor(divisor, top_bit), op_bit_xor(rest, top_bit));
      rest = choose(fits, op_sub(rest, divisor), rest);
      quotient = op_add(op_add(quotient, quotient), to_int64(fits));
    }
  }
  return choose(notEqual(is_negative(a), is_negative(b)), op_neg(quotient), quotient);
}

long4 op_fmod(long4 a, long4 b) { return op_sub(a, op_mul(op_div(a, b), b)); }

long4 op_pow(long4 base, long4 exponent) {
  long4 one = to_int64(ivec4(1)), power = one;
  // A negative power is zero, but for bases 1 and -1.
  bvec4 vanishes = both(is_negative(exponent), not(op_equal(op_abs(base), one)));
  exponent.high &= 0x7fffffff;
  for (; any(to_bool(exponent)); exponent = op_shift_right(exponent, one)) {
    power = choose(bvec4(exponent.low & 1u), op_mul(power, base), power);
    base = op_mul(base, base);
  }
  return choose(vanishes, to_int64(ivec4(0)), power);
}

vec4 to_float32(long4 x) {
  long4 size = op_abs(x);
  // The top 32 bits, with one that remembers the rest, round as the whole would.
  ivec4 shift = findMSB(uvec4(size.high)) + 1;
  uvec4 top = uvec4(size.high) << ((32 - shift) & 31) | size.low >> 1 >> ((shift - 1) & 31);
  top |= uvec4(bvec4(size.low << ((32 - shift) & 31)));
  vec4 y = choose(bvec4(shift), ldexp(vec4(top), shift), vec4(size.low));
  return choose(is_negative(x), -y, y);
}

long4 to_int64(vec4 x) {
  vec4 size = trunc(abs(x)), high = floor(size * (1.0 / 4294967296.0));
  long4 y = long4(uvec4(size - high * 4294967296.0), ivec4(uvec4(high)));
  y = choose(is_negative(x), op_neg(y), y);
  return choose(lessThan(size, vec4(9223372036854775808.0)), y, long4(uvec4(0), ivec4(0x80000000u)));
}
