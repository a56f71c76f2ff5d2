// What the attention kernels read. A chunk is a quad of floats, or eight packed halves.

@param key_count
@read query(batch, row, chunk)
@read key(batch, row, chunk)
@read value(batch, row, chunk)
// What the model does to q k' before the softmax: a scale, a bias, a mask.
// It takes a quad of keys, or in coopmat_attention.glsl a key and three more that are a matrix apart.
@read score(batch, query, key_quad; vec4 product)
// It is minus infinity for the padding after the last key, except with SCORES_PADDING.
@constant SCORES_PADDING
// For each of four queries: the first key that it sees, and the end of those that it sees.
@read key_start(batch, query_quad)
@read key_limit(batch, query_quad)
@include team.glsl
@include online_softmax.glsl
