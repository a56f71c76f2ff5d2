// Writes a state's new value over its old one, and only the quads that change.
@variants dtype, parameters

@type Value
@param quad_count
@read changes(quad)
@read compute(quad)
@write store(quad; Value value)

void main() {
  int quad = group_index() * GROUP_SIZE + thread_index();
  if (quad < quad_count && any(changes(quad))) store(quad, compute(quad));
}
