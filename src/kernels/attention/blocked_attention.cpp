// Attention over heads so wide that no tile of them fits shared memory, as in an image's decoder.
// The products then outweigh the softmax by far, so GEMMs do them: for a block of queries at a
// time, whose scores take a bounded amount of memory.
#include "kernels/attention/attention.hpp"

namespace pumice::kernels {
namespace {

// Of scores, which a large GPU's cache then holds.
constexpr int64_t most_block_elements = int64_t{1} << 23;
constexpr int64_t shortest_block = 256;
constexpr int64_t most_blocks = 256;

/// So many queries from `first` on, of all batches.
struct QueryBlock {
  const Attention& attention;
  Expr first;
  Expr length;
  const Context& context = attention.context;
  const Node& node = attention.node;
  int rank = attention.rank;

  /// The node's shape for the block, with another last dimension.
  Shape shape_with(const Expr& last) const {
    Shape shape = node.shape;
    shape[rank - 2] = length;
    shape.back() = last;
    return shape;
  }

  /// A term of the attention, in the variables of a step that has this shape.
  Term inside(const Term& term, const Shape& shape, const Expr& key, const Expr& along_key) const {
    Index index = joined(variables(shape), {key, along_key});
    index[rank - 2] = index[rank - 2] + first;
    return substitute(term, index);
  }

  TensorId add(const Node& step, DType stored) const {
    const TensorId result =
        context.scratch(step.shape, {.dtype = stored, .order = sequence(0, rank), .padded = true});
    add_node(context, step, result);
    return result;
  }

  TensorId add_weights() const {
    const Shape shape = shape_with(attention.keys);
    const auto operand = [&](Role role) {
      return inside(node.operands[role], shape, variables(shape).back(),
                    Expr::index(rank, attention.key_size));
    };
    const TensorId scores =
        add({.kind = Kind::matmul,
             .shape = shape,
             .inner = {attention.key_size},
             .operands = {{Role::lhs, operand(Role::query)}, {Role::rhs, operand(Role::key)}},
             .body = operand(Role::score),
             .half_operands = node.half_operands},
            DType::float32);
    return add({.kind = Kind::row,
                .shape = shape,
                .operands = {{Role::element, Term::load(scores, DType::float32, variables(shape))}},
                .body = Term::result(DType::float32),
                .axes = {rank - 1}},
               node.half_operands ? DType::float16 : DType::float32);
  }

  Node weighted_sum() const {
    const Shape shape = shape_with(attention.value_size);
    const Expr key = Expr::index(rank, attention.keys);
    Index at = variables(shape);
    at.back() = key;
    return {.kind = Kind::matmul,
            .shape = shape,
            .dtype = node.dtype,
            .inner = {attention.keys},
            .operands = {{Role::lhs, Term::load(add_weights(), DType::float32, at)},
                         {Role::rhs, inside(node.operands[Role::value], shape, key, 0)}},
            .body = inside(node.body, shape, 0, 0),
            .half_operands = node.half_operands};
  }
};

}  // namespace

void add_blocked_attention(const Attention& attention) {
  const Context& context = attention.context;
  const Expr& queries = attention.queries;
  const Expr scores = attention.batch.extent() * queries * attention.keys;
  const int64_t blocks = context.shapes.bucket(
      min(ceil_div(scores, most_block_elements), queries / shortest_block), 2, most_blocks);
  if (blocks == 1) {
    add_node(context, QueryBlock{attention, 0, queries}.weighted_sum(), attention.out);
    return;
  }
  const Expr length = ceil_div(queries, blocks);
  for (int64_t place = 0; place < blocks; ++place) {
    const Expr first = place * length;
    const QueryBlock block{attention, first, clamp(queries - first, 0, length)};
    const Node sum = block.weighted_sum();
    const TensorId part = context.scratch(sum.shape, context.tensor(attention.out).layout);
    add_node(context, sum, part);
    add_paste(context, part, attention.out, attention.rank - 2, first);
  }
}

}  // namespace pumice::kernels
