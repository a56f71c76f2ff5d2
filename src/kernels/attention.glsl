// What the attention kernels share: the sizes, and softmax in one pass over the keys. Each block of
// keys may raise a query's highest score, and then all that was summed before shrinks to match.

@param query_count, key_count, query_tiles, tile_count
@read score(batch, query, key_quad; vec4 product)
@write store(batch, query, value_quad; vec4 mixed)
@include team.glsl

// What to subtract from scores. While all are masked it must not be minus infinity.
vec4 centre_of(vec4 highest) { return choose(equal(highest, vec4(-INFINITY)), vec4(0.0), highest); }

float highest_of(vec4 x) { return max(max(x.x, x.y), max(x.z, x.w)); }

void attend(int batch, int first_query);

void main() {
  int group = group_index();
  if (group < tile_count) attend(group / query_tiles, group % query_tiles * TILE_QUERIES);
}
