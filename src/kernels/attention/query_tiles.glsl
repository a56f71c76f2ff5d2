// The grid of the attention kernels that take TILE_QUERIES queries to a group.

@constant TILE_QUERIES, VALUE_QUADS
@param query_count, tile_count
// The batch and the first query, in x and y.
@read tile_of(group)
@write store(batch, query, value_quad; vec4 result)
@include attention.glsl
@include steps.glsl

// Where the blocks of keys start and end that any query of the tile sees.
ivec2 keys_seen(int batch, int first_query, int block) {
  ivec4 start = ivec4(key_count), end = ivec4(0);
  UNROLL_STEPS for (int i = 0; i < (TILE_QUERIES + 3) / 4; ++i) {
    int quad = min(first_query / 4 + i, (query_count - 1) / 4);
    start = min(start, key_start(batch, quad));
    end = max(end, key_limit(batch, quad));
  }
  return ivec2(min(min(start.x, start.y), min(start.z, start.w)) & -block,
               min(max(max(end.x, end.y), max(end.z, end.w)), key_count));
}

vec4 without_padding(vec4 scores, ivec4 keys) { return choose(lessThan(keys, ivec4(key_count)), scores, vec4(-INFINITY)); }

void attend(int batch, int first_query);

void main() {
  if (group_index() < tile_count) {
    ivec2 tile = tile_of(group_index()).xy;
    attend(tile.x, tile.y);
    final_checks();
  }
}
