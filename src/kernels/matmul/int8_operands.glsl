// How the GEMMs in int8 load their operands: by groups of 32 along K, which have one scale. B is the
// weights, of so many BITS.
@constant BITS
@read load_a(batch, row, chunk)
@read load_a_scale(batch, row, group)
@read load_b(batch, column, chunk)
@read load_b_scale(batch, column, group)
@include quantized.glsl

struct Group {
  uvec4 loads[2];
  float scale;
};

Group load_group(bool of_b, int batch, int line, int group) {
  Group loaded;
  [[unroll]] for (int i = 0; i < 2; ++i) {
    loaded.loads[i] = uvec4(of_b ? load_b(batch, line, BITS == 8 ? 2 * group + i : group) : load_a(batch, line, 2 * group + i));
  }
  loaded.scale = of_b ? load_b_scale(batch, line, group).x : load_a_scale(batch, line, group).x;
  return loaded;
}

// The first or the second 16 of a group.
uvec4 bytes_of(bool of_b, Group loaded, int i) {
  if (of_b && BITS == 4) return uvec4(unpack_bytes(loaded.loads[0], 2 * i), unpack_bytes(loaded.loads[0], 2 * i + 1));
  return loaded.loads[i];
}
