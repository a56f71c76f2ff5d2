// Joins the parts of decode_attention.glsl. A team of threads takes one quad of the result.
@variants dtype, storage, parameters

@constant TEAM, VALUE_QUADS
@param batch_count, part_count
// Quad VALUE_QUADS has the part's highest score and its total weight.
@read part(batch, which, quad)
@write store(batch, query, value_quad; vec4 result)
@include team.glsl
@include online_softmax.glsl

void main() {
  int member = thread_index() % TEAM;
  int task = group_index() * (GROUP_SIZE / TEAM) + thread_index() / TEAM;
  int batch = min(task / VALUE_QUADS, batch_count - 1), quad = task % VALUE_QUADS;

  float highest = -INFINITY, total = 0.0;
  vec4 result = vec4(0.0);
  for (int which = member; which < part_count; which += TEAM) {
    vec4 weights = part(batch, which, VALUE_QUADS), sums = part(batch, which, quad);
    float raised = max(highest, weights.x);
    vec2 shrink = exp(vec2(highest, weights.x) - centre_of(raised));
    highest = raised;
    total = total * shrink.x + weights.y * shrink.y;
    result = result * shrink.x + sums * shrink.y;
  }
  float shrink = exp(highest - centre_of(team_max(vec4(highest))));
  total = team_reduce(vec4(total * shrink), false).x;
  result = team_reduce(result * shrink, false);
  if (member == 0 && task / VALUE_QUADS < batch_count) store(batch, 0, quad, result / total);
}
