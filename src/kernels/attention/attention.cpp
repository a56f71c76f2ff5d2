#include "kernels/attention/attention.hpp"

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
  width == 8 ? shader.read_halves(name, value) : shader.read(name, value);
}

}  // namespace

void Attention::define_inputs(Builder& shader, int tile_keys, int padded_key_size,
                              int padded_value_size, int width) const {
  const Expr padded_keys = round_up(max(keys, 1), tile_keys);
  const Operands& terms = node.operands;
  shader.param("key_count", keys);
  define_operand(*this, shader, "query", terms[Role::query], rank - 2, queries, rank + 1,
                 padded_key_size, width);
  define_operand(*this, shader, "key", terms[Role::key], rank, padded_keys, rank + 1,
                 padded_key_size, width);
  define_operand(*this, shader, "value", terms[Role::value], rank, padded_keys, rank - 1,
                 padded_value_size, width);

  Index index(rank + 2);
  batch.place(argument(0, batch.extent()), index);
  index[rank - 2] = argument(1, queries);
  index[rank] = 4 * argument(2, padded_keys / 4) + component();
  const Term hidden = identity_of(Op::maximum, DType::float32);
  shader.read("score", masked(terms[Role::score], index, less(index[rank], keys), hidden));
  index[rank - 2] = 4 * argument(1, ceil_div(queries, 4)) + component();
  shader.read("reach", terms.has(Role::key_limit)
                           ? masked(terms[Role::key_limit], index, less(index[rank - 2], queries))
                           : INT32_MAX);
}

void Attention::define_store(Builder& shader) const {
  Index index(rank);
  batch.place(argument(0, batch.extent()), index);
  index[rank - 2] = argument(1, queries);
  index[rank - 1] = 4 * argument(2, (value_size + 3) / 4) + component();
  shader.write("store", out, offset_in(context.tensor(out), index),
               masked(node.body, index, less(index[rank - 1], value_size)));
}

std::string Attention::problem(std::string_view kind, int64_t typical_queries) const {
  return fmt::format(
      "{} {}x{}x{}x{}x{} {} {}>{}{}{}", kind, context.estimate(batch.extent()), typical_queries,
      context.estimate(keys), key_size, value_size, format_of(context, node.operands[Role::query]),
      format_of(context, node.operands[Role::key]), format_of(context, out),
      node.operands.has(Role::key_limit) ? " masked" : "", context.arithmetic_of(node));
}

void add_attention(const Context& context, const Node& node, TensorId out) {
  const Attention attention{context, node, out};
  if (context.shapes.holds(less_equal(attention.queries, 1))) {
    add_decode_attention(attention);
  } else {
    add_flash_attention(attention);
  }
}

}  // namespace pumice::kernels
