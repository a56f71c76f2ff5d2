// Unpacks int8 and int4 weights. A word holds 32 / BITS of them, the first in its lowest bits.

// The four weights whose lowest bits are `at`, as floats. A conversion from int is slow, so the bits
// stay where they are, in the mantissa of a float whose exponent makes the lowest of them count 1.
// A zero that the compiler does not know keeps the subtraction from being merged into a later
// product, which NVIDIA does with constants in spite of `precise`.
vec4 unpack_floats(int word, ivec4 at) {
  ivec4 place = at & 15;
  ivec4 zero = (150 - place) << 23 | ivec4(1) << (place + BITS - 1) | size_k >> 31;
  ivec4 bits = ivec4(word) >> (at - place) & ivec4((1 << BITS) - 1) << place;
  precise vec4 value = intBitsToFloat(bits ^ zero) - intBitsToFloat(zero);
  return value;
}
