#include "kernels/matmul/vector_product.hpp"

#include <algorithm>

namespace pumice::kernels {
namespace {

/// How a column is read in chunks: functions of batch, column and chunk.
struct Chunks {
  int bits = 32;
  Term words;
  Term scale = 1.0;
};

// Integers in bit fields, perhaps times a scale, if each chunk of them is four words with one
// scale.
std::optional<Chunks> as_fields(const Product& product, int steps) {
  Term field = product.right;
  Term scale = 1.0;
  if (field.op() == Op::mul) {
    const int side = field.args()[0].op() == Op::field ? 0 : 1;
    scale = field.args()[1 - side];
    field = Term(field.args()[side]);
  }
  if (field.op() != Op::field) return std::nullopt;
  const auto bits = static_cast<int>(field.args()[2].integer());
  const int width = 128 / bits;
  if (product.depth.sizes.size() != 1 || product.depth.sizes[0] % width != 0) return std::nullopt;
  // A step of the depth, as its chunk, its word in that, and its place in the word.
  const int per_word = 32 / bits;
  Index index = variables(product.node.domain());
  const auto word = static_cast<int>(index.size());
  const int place = word + 1;
  const int depth = product.depth.dims[0];
  index[depth] = width * Expr::index(depth, product.depth.sizes[0] / width) +
                 per_word * Expr::index(word, 4) + Expr::index(place, per_word);
  const Term shared = substitute(scale, index);
  if (depends_on(substitute(field.args()[0], index), place) || depends_on(shared, word) ||
      depends_on(shared, place) ||
      substitute(field.args()[1], index) != Term::index(bits * Expr::index(place, per_word))) {
    return std::nullopt;
  }
  const auto in_chunks = [&](const Term& term, const Expr& element) {
    return substitute(product.along_depth(term, product.columns, width, steps * width), {element});
  };
  return Chunks{bits, in_chunks(field.args()[0], per_word * lane()), in_chunks(scale, 0)};
}

// `steps` chunks of a column are read at once, so that many may lie past its end.
Chunks chunks_of(const Context& context, const Product& product, int steps) {
  if (auto fields = as_fields(product, steps)) return *fields;
  const Term& right = product.right;
  const bool halves = right.op() == Op::load && product.depth.extent() % 8 == 0 &&
                      context.tensor(right.node()).layout.dtype == DType::float16;
  const int width = halves ? 8 : 4;
  return {128 / width, product.along_depth(right, product.columns, width, steps * width)};
}

void define_chunks(Builder& shader, const std::string& name, const Chunks& chunks) {
  chunks.bits == 16 ? shader.read_halves(name, chunks.words) : shader.read(name, chunks.words);
  shader.read(name + "_scale", chunks.scale);
}

struct GemvTiling {
  int threads = 0;
  int team = 1;
  int steps = 1;
};

GemvTiling choose_gemv_tiling(const Context& context, const Product& product, int bits,
                              int products) {
  const int64_t chunks = context.estimate(ceil_div(product.depth.extent(), 128 / bits));
  const int64_t teams = context.estimate(product.batch.extent() * product.columns.extent() / 4);
  const Target& target = context.target;
  // A CPU gains nothing from many loads in flight, and pays dearly for barriers.
  if (target.software) return {context.group_size(), chunks >= 32 ? 8 : 1, 1};

  // Teams grow until their reads coalesce, and on while the device has room.
  const int64_t threads_to_fill = int64_t{target.compute_units} * 512;
  GemvTiling tiling;
  while (tiling.team < context.group_size() && tiling.team < chunks &&
         (tiling.team < 32 || teams * tiling.team < threads_to_fill)) {
    tiling.team *= 2;
  }
  tiling.threads = std::max(tiling.team, 128);
  const int64_t share = (chunks + tiling.team - 1) / tiling.team;
  // On an H100, more loads in flight than this cost more in registers than they gain.
  const int most_steps = bits < 16 || products > 1 ? 1 : 2;
  tiling.steps = static_cast<int>(std::clamp<int64_t>(share, 1, most_steps));
  return tiling;
}

void define_row(Builder& shader, const Product& product, const Node* norm, int threads,
                int depth_step) {
  shader.constant("NORM_QUADS", norm != nullptr ? product.depth.extent().offset() / 4 : 0);
  shader.constant("CENTRED", int{norm != nullptr && norm->norm == Norm::standard});
  shader.constant("ROUNDED", int{norm != nullptr && norm->layout.dtype == DType::float16});
  shader.read("epsilon", norm != nullptr ? norm->epsilon : 0.0);
  if (norm == nullptr) {
    shader.read("left", product.along_depth(product.left, product.rows, 4, depth_step));
    shader.read("finish_norm", 0.0);
    return;
  }
  const Term raw = substitute(norm->operands[Role::element], product.left.exprs());
  shader.read("left", product.along_depth(cast(raw, DType::float32), product.rows, 4, 4 * threads));
  Index index(norm->shape.size());
  index.back() = 4 * argument(0, product.depth.extent() / 4) + lane();
  shader.read("finish_norm", substitute(norm->body, index));
}

}  // namespace

int bits_per_weight(const Context& context, const Product& product) {
  return chunks_of(context, product, 1).bits;
}

void add_vector_product(const Context& context, const Product& product, const Node* norm,
                        const Product* gate) {
  const int bits = bits_per_weight(context, product);
  const int products = gate != nullptr ? 2 : 1;
  const auto [threads, team, steps] = choose_gemv_tiling(context, product, bits, products);
  Builder shader = context.shader("vector_product", context.team_needs(threads));
  shader.constant("TEAM", team);
  shader.constant("BITS", bits);
  shader.constant("STEPS", steps);
  shader.constant("PRODUCTS", products);
  const Expr groups = product.define_grid(shader, 1, threads / team * 4);
  define_row(shader, product, norm, threads, team * steps * 128 / bits);
  define_chunks(shader, "right", chunks_of(context, product, team * steps));
  define_chunks(shader, "gate",
                gate != nullptr ? chunks_of(context, *gate, team * steps) : Chunks{});

  Term body = product.node.body;
  if (gate != nullptr) {
    const Term gated = Term::load(gate->out, gate->node.dtype, variables(product.node.shape));
    body = replace(body, gated, Term::result(DType::float32, 1));
  }
  // The gate is never stored, so it rounds here as a store would.
  shader.read("finish_gate",
              gate != nullptr ? gate->finished(cast(gate->node.body, gate->node.dtype)) : 0.0);
  product.define_result(context, shader, body);
  product.add(context, shader.finish(threads), groups);
  context.program.kernels.back().flops = 2 * products * numel(product.node.domain());
}

}  // namespace pumice::kernels
