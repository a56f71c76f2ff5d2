#include "kernels/attention/attention.hpp"

#include "ir/fail.hpp"
#include "kernels/hardware.hpp"
#include "shader/half_range.hpp"

namespace pumice::kernels {
namespace {

// Defines an operand as lines along index variable `line`, in chunks of `width` along `along`.
void define_operand(const Attention& attention, Builder& shader, const char* name, const Term& term,
                    int line, const Expr& lines, int along, int size, int width) {
  const Shape domain = attention.node.domain();
  Index index(domain.size());
  attention.batch.place(argument(0, attention.batch.extent()), index);
  index[line] = argument(1, lines);
  index[along] = width * argument(2, size / width) + component(width);
  const Expr inside = both(less(index[line], domain[line]), less(index[along], domain[along]));
  const Term value = masked(term, index, inside);
  shader.read_chunk(name, value, width);
}

// A mean of values in fp16 is within its range, but for rounding. Saying so spares the kernel its
// check for overflow, with which NVIDIA's compiler makes flash attention take two thirds longer.
Term within_fp16(const Term& body, bool keeps_range) {
  const Term mean = Term::result(DType::float32);
  if (keeps_range) return replace(body, mean, cast(mean, DType::float16));
  const Term size = apply(Op::abs, {mean});
  const Term rounded_up = apply(
      Op::bit_and, {apply(Op::less, {half_max, size}), apply(Op::less, {size, 2 * half_max})});
  return replace(body, mean, cast(select(rounded_up, mean * 0.999, mean), DType::float16));
}

}  // namespace

void Attention::define_inputs(Builder& shader, const AttentionTile& tile) const {
  const Expr padded_keys = round_up(max(keys, 1), tile.keys);
  const Operands& terms = node.operands;
  shader.param("key_count", keys);
  define_operand(*this, shader, "query", terms[Role::query], rank - 2, queries, rank + 1,
                 tile.key_size, tile.load_width);
  define_operand(*this, shader, "key", terms[Role::key], rank, padded_keys, rank + 1, tile.key_size,
                 tile.load_width);
  define_operand(*this, shader, "value", terms[Role::value], rank, padded_keys, rank - 1,
                 tile.value_size, tile.load_width);

  Index index(rank + 2);
  batch.place(argument(0, batch.extent()), index);
  index[rank - 2] = argument(1, queries);
  index[rank] = tile.key_spread == 1 ? 4 * argument(2, padded_keys / 4) + component()
                                     : argument(2, padded_keys - 3 * tile.key_spread) +
                                           tile.key_spread * component();
  const Term lowest = identity_of(Op::maximum, DType::float32);
  const bool ignores_padding = tile.hides_padding && !depends_on(terms[Role::score], rank);
  const Expr is_key = ignores_padding ? 1 : less(index[rank], keys);
  shader.read("score", masked(terms[Role::score], index, is_key, lowest));
  shader.constant("SCORES_PADDING", int{ignores_padding && padded_keys != keys});
  index[rank - 2] = min(4 * argument(1, ceil_div(queries, 4)) + component(), max(queries - 1, 0));
  const bool limited = terms.has(Role::key_limit);
  shader.read("key_start", limited ? substitute(terms[Role::key_start], index) : 0);
  shader.read("key_limit", limited ? substitute(terms[Role::key_limit], index) : INT32_MAX);
}

void Attention::define_open_keys(Builder& shader, const AttentionTile& tile) const {
  const Operands& terms = node.operands;
  const bool limited = terms.has(Role::open_limit);
  const Term& score = without_rounding(terms[Role::score]);
  const Term open =
      limited ? replace(terms[Role::score], score, score.args()[visible_side(score).value()])
              : terms[Role::score];
  Index index(rank + 2);
  batch.place(argument(0, batch.extent()), index);
  index[rank - 2] = argument(1, queries);
  index[rank] = argument(2, max(keys - 3 * tile.key_spread, 1)) + tile.key_spread * component();
  shader.read("open_score", substitute(open, index));
  index[rank - 2] = min(4 * argument(1, ceil_div(queries, 4)) + component(), max(queries - 1, 0));
  shader.read("open_limit", limited ? substitute(terms[Role::open_limit], index) : INT32_MAX);
}

void Attention::define_store(Builder& shader, const AttentionTile& tile) const {
  Index index(rank);
  batch.place(argument(0, batch.extent()), index);
  index[rank - 2] = argument(1, queries);
  index[rank - 1] = 4 * argument(2, (value_size + 3) / 4) + component();
  // A kernel that loads halves checks them as it rounds them. Others take the values as they are.
  const bool has_half_values =
      tile.load_width == 8 ||
      !shader::may_overflow_half(node.operands[Role::value], context.program.tensors);
  const Term body = context.tensor(out).layout.narrowed && node.half_operands && has_half_values
                        ? within_fp16(node.body, tile.keeps_range)
                        : node.body;
  shader.write("store", out, offset_in(context.tensor(out), index),
               masked(body, index, less(index[rank - 1], value_size)));
}

void Attention::add_tiles(Builder& shader, const AttentionTile& tile) const {
  // lavapipe silently ends a thread's loops after 65535 rounds in all.
  const int rounds =
      (tile.key_size + tile.value_size) / 4 * (tile.threads + tile.keys) / tile.threads +
      tile.keys + 8;
  const int64_t most_keys = int64_t{60000} / rounds * tile.keys;
  if (context.target.software && !context.shapes.holds(less_equal(keys, most_keys))) {
    fail<UnsupportedError>(
        "a software device takes at most {} keys in this attention, unless fusion is off",
        most_keys);
  }
  const Expr query_tiles = ceil_div(queries, tile.queries);
  const Expr groups = batch.extent() * query_tiles;
  shader.constant("UNROLLED_STEPS", int{unrolls_steps(context.target)});
  shader.constant("TILE_QUERIES", tile.queries);
  shader.constant("VALUE_QUADS", (value_size + 3) / 4);
  shader.param("query_count", queries);
  // Under a causal mask the last tiles have the most to do, so those of every head start first.
  // Otherwise a head's tiles run together, and find its keys in the cache.
  const bool by_tile = node.operands.has(Role::key_limit);
  const Index at = unflatten(argument(0, groups), by_tile ? Shape{query_tiles, batch.extent()}
                                                          : Shape{batch.extent(), query_tiles});
  const Expr first_query = (query_tiles - 1 - at[by_tile ? 0 : 1]) * tile.queries;
  shader.read("tile_of",
              Term::index(choose(less(component(), 1), at[by_tile ? 1 : 0], first_query)));
  shader.param("tile_count", groups);
  define_inputs(shader, tile);
  define_store(shader, tile);
  context.add("attention", shader.finish(tile.threads), groups, flops());
}

int64_t Attention::typical_keys() const {
  return std::max<int64_t>(context.estimate(keys), keys.constant() ? 1 : 512);
}

std::string Attention::problem(std::string_view kind, int64_t typical_queries) const {
  return fmt::format(
      "{} {}x{}x{}x{}x{} {} {}>{}{}{}", kind, context.estimate(batch.extent()), typical_queries,
      typical_keys(), key_size, value_size, format_of(context, node.operands[Role::query]),
      format_of(context, node.operands[Role::key]), format_of(context, out),
      node.operands.has(Role::key_limit) ? " masked" : "", context.arithmetic_of(node));
}

void add_attention(const Context& context, const Node& node, TensorId out) {
  const Attention attention{context, node, out};
  // The other kernels keep a tile of keys in 16 KiB of shared memory.
  constexpr int largest_tiled_head = 256;
  if (std::max(attention.key_size, attention.value_size) > largest_tiled_head) {
    add_blocked_attention(attention);
    return;
  }
  if (context.shapes.holds(less_equal(attention.queries, 1))) {
    add_decode_attention(attention);
    return;
  }
  Candidates candidates;
  offer_coopmat_attention(attention, candidates);
  offer_staged_attention(attention, candidates);
  offer_flash_attention(attention, candidates);
  if (candidates.empty()) {
    fail<UnsupportedError>("attention over keys of size {} needs more shared memory",
                           attention.key_size);
  }
  add_chosen(context, attention.problem("attention", context.class_size(attention.queries)),
             std::move(candidates));
}

}  // namespace pumice::kernels
