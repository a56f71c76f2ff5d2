// What the attention kernels read. A chunk is a quad of floats, or eight packed halves.

@param key_count
@read query(batch, row, chunk)
@read key(batch, row, chunk)
@read value(batch, row, chunk)
// What the model does to q k' before the softmax: a scale, a bias, a mask.
@read score(batch, query, key_quad; vec4 product)
// After how many keys each of four queries sees no more.
@read reach(batch, query_quad)
@include team.glsl
@include online_softmax.glsl
