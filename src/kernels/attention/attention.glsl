// What the attention kernels read. On cooperative matrices a piece is eight packed halves, and
// otherwise a quad.

@param key_count
@read query(batch, row, piece)
@read key(batch, row, piece)
@read value(batch, row, piece)
@read score(batch, query, key_quad; vec4 product)
// After how many keys each of four queries sees no more.
@read reach(batch, query_quad)
@include team.glsl
@include softmax.glsl
