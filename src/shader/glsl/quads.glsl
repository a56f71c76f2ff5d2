// Quads of every dtype up to 32 bits: between their bits in memory and four components of values.

// x / d for 0 <= x < 2^31, where the host has made `magic` and `shift` of d.
int divide(int x, int magic, int shift) {
  uint high, low;
  umulExtended(uint(x), uint(magic), high, low);
  return int((high + uint(x)) >> shift);
}

// Texels fill tiles 4 wide and 8 high, and tiles run in bands across the image.
ivec2 texel_at(int texel) {
  uint t = uint(texel), tile = t / 32, across = TEXTURE_WIDTH / 4;
  return ivec2(tile % across * 4 + t % 4, tile / across * 8 + t / 4 % 8);
}

// pickN takes one element of N bytes out of a word or quad, and gatherN makes a quad of four.
uint pick1(uint bits, int component) { return (bits >> (8 * component)) & 0xffu; }
uint pick2(uint bits, int component) { return (bits >> (16 * component)) & 0xffffu; }
uint pick2(uvec2 bits, int component) { return pick2(component < 2 ? bits.x : bits.y, component & 1); }
uint pick4(uvec4 bits, int component) {
  return mix(mix(bits.x, bits.y, component == 1), mix(bits.z, bits.w, component == 3), component >= 2);
}
uint gather1(uint x, uint y, uint z, uint w) { return x | y << 8 | z << 16 | w << 24; }
uvec2 gather2(uint x, uint y, uint z, uint w) { return uvec2(x | y << 16, z | w << 16); }
uvec4 gather4(uint x, uint y, uint z, uint w) { return uvec4(x, y, z, w); }

vec4 choose(bvec4 c, vec4 a, vec4 b) { return mix(b, a, c); }
ivec4 choose(bvec4 c, ivec4 a, ivec4 b) { return mix(b, a, c); }
uvec4 choose(bvec4 c, uvec4 a, uvec4 b) { return mix(b, a, c); }
bvec4 choose(bvec4 c, bvec4 a, bvec4 b) { return mix(b, a, c); }
bvec4 both(bvec4 a, bvec4 b) { return mix(bvec4(false), b, a); }
bvec4 either(bvec4 a, bvec4 b) { return mix(b, bvec4(true), a); }

vec4 reinterpret(ivec4 x) { return intBitsToFloat(x); }
ivec4 reinterpret(vec4 x) { return floatBitsToInt(x); }

vec4 opaque(vec4 x, int zero) { return intBitsToFloat(floatBitsToInt(x) ^ zero); }

// The bits of a 16-byte load, whatever it was read as.
uvec4 as_words(vec4 floats) { return floatBitsToUint(floats); }
uvec4 as_words(ivec4 words) { return uvec4(words); }
uvec4 as_words(uvec4 halves) { return halves; }

// By bits, since drivers that assume finite values fold isnan and isinf away.
#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)
ivec4 magnitude_bits(vec4 x) { return floatBitsToInt(x) & 0x7fffffff; }
bvec4 is_nan(vec4 x) { return greaterThan(magnitude_bits(x), ivec4(0x7f800000)); }
bvec4 is_infinite(vec4 x) { return equal(magnitude_bits(x), ivec4(0x7f800000)); }
bvec4 is_finite(vec4 x) { return lessThan(magnitude_bits(x), ivec4(0x7f800000)); }
bvec4 is_negative(vec4 x) { return lessThan(floatBitsToInt(x), ivec4(0)); }
vec4 with_sign_of(vec4 x, vec4 sign) {
  return intBitsToFloat(magnitude_bits(x) | (floatBitsToInt(sign) & int(0x80000000u)));
}

vec4 to_float32(vec4 x) { return x; }
vec4 to_float32(ivec4 x) { return vec4(x); }
vec4 to_float32(bvec4 x) { return vec4(x); }
ivec4 to_int32(vec4 x) { return ivec4(x); }
ivec4 to_int32(ivec4 x) { return x; }
ivec4 to_int32(bvec4 x) { return ivec4(x); }
bvec4 to_bool(vec4 x) { return notEqual(magnitude_bits(x), ivec4(0)); }
bvec4 to_bool(ivec4 x) { return bvec4(x); }

// An index from data, where any value beyond 32 bits stays out of range.
ivec4 to_index(ivec4 x) { return x; }
ivec4 to_index(bvec4 x) { return ivec4(x); }
ivec4 to_index(vec4 x) { return ivec4(clamp(x, -2e9, 2e9)); }
bool any_outside(ivec4 x, int low, int high, bvec4 counted) {
  return any(both(counted, either(lessThan(x, ivec4(low)), greaterThanEqual(x, ivec4(high)))));
}

// Rounds to the nearest even multiple of 2^dropped units in the last place.
vec4 drop_bits(vec4 x, int dropped) {
  uvec4 bits = floatBitsToUint(x);
  bits += (1u << (dropped - 1)) - 1u + ((bits >> dropped) & 1u);
  return choose(is_nan(x), vec4(NAN), uintBitsToFloat(bits >> dropped << dropped));
}

ivec4 narrow_int8(ivec4 x) { return x << 24 >> 24; }
ivec4 narrow_uint8(ivec4 x) { return x & 0xff; }
ivec4 narrow_int16(ivec4 x) { return x << 16 >> 16; }
vec4 narrow_bfloat16(vec4 x) { return drop_bits(x, 16); }
// By bits, as drivers fold a conversion to fp16 and back into nothing.
vec4 narrow_float16(vec4 x) {
  vec4 size = abs(x);
  vec4 subnormal = roundEven(size * 16777216.0) * (1.0 / 16777216.0);
  vec4 rounded = choose(lessThan(size, vec4(1.0 / 16384.0)), subnormal, drop_bits(size, 13));
  return with_sign_of(choose(greaterThan(rounded, vec4(65504.0)), vec4(INFINITY), rounded), x);
}

// The largest finite magnitude so far, as bits without the sign and with 1 added to the exponent.
// Infinity and NaN thereby wrap around to the smallest.
uint finite_peak(uint peak, vec4 x) {
  uvec4 ranks = floatBitsToUint(x) * 2u + 0x01000000u;
  return max(max(peak, max(ranks.x, ranks.y)), max(ranks.z, ranks.w));
}
// 65520 is the least that rounds to infinity.
bool overflows_half(uint peak) { return peak >= finite_peak(0u, vec4(65520.0)); }

vec4 decode_float32(uvec4 bits) { return uintBitsToFloat(bits); }
ivec4 decode_int32(uvec4 bits) { return ivec4(bits); }
ivec4 decode_int16(uvec2 bits) { return ivec4(bits.xxyy) << ivec4(16, 0, 16, 0) >> 16; }
ivec4 decode_int8(uint bits) { return ivec4(bits) << ivec4(24, 16, 8, 0) >> 24; }
ivec4 decode_uint8(uint bits) { return decode_int8(bits) & 0xff; }
bvec4 decode_bool(uint bits) { return bvec4(decode_uint8(bits)); }
vec4 decode_bfloat16(uvec2 bits) { return intBitsToFloat(decode_int16(bits) << 16); }

uvec4 encode_float32(vec4 x) { return floatBitsToUint(x); }
uvec4 encode_int32(ivec4 x) { return uvec4(x); }
uvec2 encode_int16(ivec4 x) { return uvec2(x.xz & 0xffff | x.yw << 16); }
uint encode_int8(ivec4 x) { return gather1(x.x & 0xff, x.y & 0xff, x.z & 0xff, x.w); }
uint encode_uint8(ivec4 x) { return encode_int8(x); }
uint encode_bool(bvec4 x) { return encode_int8(ivec4(x)); }
uvec2 encode_bfloat16(vec4 x) { return encode_int16(floatBitsToInt(narrow_bfloat16(x)) >> 16); }

vec4 unpack_halves(uvec2 bits) { return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y)); }

vec4 decode_float16(uvec2 bits) {
#if KEEPS_SUBNORMALS
  return unpack_halves(bits);
#else
  // A subnormal gets the smallest exponent, which adds 2^-14 to it, and that is then taken off.
  uvec2 lift = (~((bits & 0x7c007c00u) + 0x7c007c00u) & 0x80008000u) >> 5;
  vec4 lifted = unpack_halves(bits | lift);
  return with_sign_of(abs(lifted) - unpack_halves(lift), lifted);
#endif
}

uvec2 encode_float16(vec4 x) {
#if NATIVE_HALF
  return uvec2(packFloat2x16(f16vec2(x.xy)), packFloat2x16(f16vec2(x.zw)));
#else
  // By bits, as the device's conversion may truncate or flush.
  ivec4 size = min(magnitude_bits(x), floatBitsToInt(65536.0));
  ivec4 normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
  ivec4 subnormal = ivec4(roundEven(intBitsToFloat(size) * 16777216.0));
  ivec4 bits = choose(lessThan(size, ivec4(0x38800000)), subnormal, normal);
  bits = choose(is_nan(x), ivec4(0x7e00), bits);
  return encode_int16(bits | floatBitsToInt(x) >> 16 & 0x8000);
#endif
}
