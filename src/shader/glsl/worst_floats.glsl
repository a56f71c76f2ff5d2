// For tests, under PUMICE_WORST_FLOATS: the built-in functions as badly as Vulkan allows with this
// shader's float controls.

uint flush_halves(uint bits) {
  uint low = (bits & 0x7c00u) == 0 ? 0x8000u : 0xffffu;
  uint high = (bits & 0x7c000000u) == 0 ? 0x8000u : 0xffffu;
  return FP16_SUBNORMALS != 0 ? bits : bits & (high << 16 | low);
}

vec2 truncate_to_halves(vec2 x) {
  vec2 cut = clamp(uintBitsToFloat(floatBitsToUint(x) & ~0x1fffu), -65504.0, 65504.0);
  return mix(cut, x, greaterThanEqual(floatBitsToUint(x) & 0x7fffffffu, uvec2(0x7f800000u)));
}

uint worst_pack(vec2 x) { return flush_halves(packHalf2x16(truncate_to_halves(x))); }
vec2 worst_unpack(uint bits) { return unpackHalf2x16(flush_halves(bits)); }
#define packHalf2x16 worst_pack
#define unpackHalf2x16 worst_unpack

// Fast math takes it that nothing equals infinity.
#if !FP32_SPECIAL_VALUES
bvec4 worst_equal(vec4 a, vec4 b) {
  bvec4 infinite = equal(floatBitsToUint(b) << 1, uvec4(0xff000000u));
  return mix(equal(a, b), bvec4(false), infinite);
}
bvec4 worst_equal(ivec4 a, ivec4 b) { return equal(a, b); }
bvec4 worst_equal(uvec4 a, uvec4 b) { return equal(a, b); }
bvec4 worst_equal(bvec4 a, bvec4 b) { return equal(a, b); }
#define equal worst_equal
#endif
