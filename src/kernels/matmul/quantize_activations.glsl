// Rounds A to int8 for the GEMMs in int8. A thread takes a group of 32 along K, which gets one scale.
@variants storage, parameters

// Of the weights, whose order the bytes must follow.
@constant BITS
@param group_count
@read load(group, quad)
@write store(group, half_group; ivec4 bytes)
@write store_scale(group; vec4 scale)
@include quantized.glsl

void main() {
  int group = group_index() * GROUP_SIZE + thread_index();
  if (uint(group) >= group_count) return;
  vec4 quads[8];
  int largest = 0;
  [[unroll]] for (int i = 0; i < 8; ++i) {
    quads[i] = load(group, i);
    largest = max(largest, largest_magnitude(quads[i]));
  }
  [[unroll]] for (int i = 0; i < 2; ++i) {
    store(group, i, ivec4(quantize_octet(quads[4 * i], quads[4 * i + 1], largest),
                          quantize_octet(quads[4 * i + 2], quads[4 * i + 3], largest)));
  }
  store_scale(group, vec4(activation_scale(largest)));
}
