// The grid of the attention kernels that take TILE_QUERIES queries to a group.

@constant TILE_QUERIES, VALUE_QUADS
@param query_count, query_tiles, tile_count
@write store(batch, query, value_quad; vec4 result)
@include attention.glsl

// Where the keys end that any query of the tile sees.
int keys_reached(int batch, int first_query) {
  ivec4 end = ivec4(0);
  UNROLL_ON_GPU for (int quad = 0; quad < (TILE_QUERIES + 3) / 4; ++quad) {
    end = max(end, reach(batch, min(first_query / 4 + quad, (query_count - 1) / 4)));
  }
  return min(max(max(end.x, end.y), max(end.z, end.w)), key_count);
}

void attend(int batch, int first_query);

void main() {
  // Under a causal mask the last tiles have the most to do, so they start first.
  int group = group_index(), tile = query_tiles - 1 - group % query_tiles;
  if (group < tile_count) attend(group / query_tiles, tile * TILE_QUERIES);
}
