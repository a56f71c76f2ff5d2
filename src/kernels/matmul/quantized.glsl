// Unpacks int8 and int4 weights. A word holds 32 / BITS of them, the first in its lowest bits.

// The four weights whose lowest bits are `at`, as floats. A conversion from int is slow, so the bits
// stay where they are, in the mantissa of a float whose exponent makes the lowest of them count 1.
// `opaque_zero` must be one that the compiler does not know. It keeps the subtraction from being
// merged into a later product, which NVIDIA does with constants in spite of `precise`.
vec4 unpack_floats(int word, ivec4 at, int opaque_zero) {
  ivec4 place = at & 15;
  // 150 is the exponent's bias plus the mantissa's 23 bits.
  ivec4 bias = (150 - place) << 23 | ivec4(1) << (place + BITS - 1) | opaque_zero;
  ivec4 bits = ivec4(word) >> (at - place) & ivec4((1 << BITS) - 1) << place;
  precise vec4 value = intBitsToFloat(bits ^ bias) - intBitsToFloat(bias);
  return value;
}

#if FP16_ARITHMETIC
// Eight weights of a chunk times the half whose bits are `scale`, as packed halves. The same trick
// serves two at a time: the lowest bit of a half counts 1 from 1024 on, and the fifth from 64 on.
uvec4 unpack_halves(uvec4 chunk, int octet, uint scale, int opaque_zero) {
  uint bias = (BITS == 4 ? 0x54806408u : 0x64806480u) | uint(opaque_zero);
  uvec4 halves;
  [[unroll]] for (int i = 0; i < 4; ++i) {
#if BITS == 4
    uint pair = (chunk[octet] >> 8 * i & 0xffu) * 0x10001u & 0xf0000fu;
#else
    uint pair = chunk[2 * octet + i / 2] >> 16 * (i % 2);
    pair = pair & 0xffu | pair << 8 & 0xff0000u;
#endif
    precise f16vec2 integers = unpackFloat2x16(pair ^ bias) - unpackFloat2x16(bias);
    halves[i] = packFloat2x16(integers * unpackFloat2x16(scale).x);
  }
  return halves;
}
#endif

// Eight weights of a chunk as signed bytes. An int4 goes into the upper half of its byte, where its
// sign is right and it counts 16 times over; the even weights come first, then the odd ones.
uvec2 unpack_bytes(uvec4 chunk, int octet) {
#if BITS == 4
  return uvec2(chunk[octet] << 4, chunk[octet]) & 0xf0f0f0f0u;
#else
  return octet == 0 ? chunk.xy : chunk.zw;
#endif
}

// As bits, which order as magnitudes do. An infinity or a NaN thus wins, and spoils its group's scale.
int largest_magnitude(vec4 x) {
  ivec4 bits = magnitude_bits(x);
  return max(max(bits.x, bits.y), max(bits.z, bits.w));
}

// Eight activations as bytes in the order of `unpack_bytes`, with their group's `largest` at 127.
uvec2 quantize_octet(vec4 low, vec4 high, int largest) {
  float inverse = 1.0 / max(intBitsToFloat(largest), 1e-30);
  vec4 first = BITS == 4 ? vec4(low.xz, high.xz) : low, second = BITS == 4 ? vec4(low.yw, high.yw) : high;
  return uvec2(packSnorm4x8(first * inverse), packSnorm4x8(second * inverse));
}

// What a dot product with such bytes is to be multiplied by.
float activation_scale(int largest) { return intBitsToFloat(largest) * (BITS == 4 ? 1.0 / (127 * 16) : 1.0 / 127); }

#if INTEGER_DOT
int add_dot(int sum, uvec2 a, uvec2 b) {
  return dotPacked4x8EXT(int(a.y), int(b.y)) + (dotPacked4x8EXT(int(a.x), int(b.x)) + sum);
}
#endif
