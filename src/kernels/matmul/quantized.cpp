#include "kernels/matmul/quantized.hpp"

#include <algorithm>
#include <ranges>

namespace pumice::kernels {
namespace {

/// A in int8: scratch tensors of words and of scales, each by batch, row and K.
struct QuantizedActivations {
  TensorId words;
  TensorId scales;
};

// Element `at` of the row that a function's batch and row name, or zero past its end.
Term load_from_row(const Matmul& matmul, TensorId id, const Expr& at) {
  const TensorPlan tensor = matmul.context.tensor(id);
  const Term load = Term::load(id, tensor.layout.dtype,
                               {argument(0, tensor.shape[0]), argument(1, tensor.shape[1]), at});
  return guard(less(at, tensor.shape[2]), load, Term::constant(0, load.type()));
}

// The results of a recent kernel that computes the same, as for a query, a key and a value.
std::optional<QuantizedActivations> find_earlier(const Program& program, const Shader& shader) {
  constexpr int recent = 16;
  const auto read_tensor = [](const Binding& one) { return one.written ? -1 : one.tensor; };
  for (const Kernel& kernel : program.kernels | std::views::reverse | std::views::take(recent)) {
    const Shader& other = kernel.shader;
    if (other.source != shader.source || other.push_constants != shader.push_constants ||
        other.uniforms != shader.uniforms ||
        !std::ranges::equal(other.bindings, shader.bindings, {}, read_tensor, read_tensor)) {
      continue;
    }
    std::set<TensorId> written;
    for (const Binding& binding : other.bindings) {
      if (binding.written && binding.tensor >= 0) written.insert(binding.tensor);
    }
    return QuantizedActivations{*written.begin(), *written.rbegin()};
  }
  return std::nullopt;
}

QuantizedActivations quantize_activations(const Matmul& matmul, int weight_bits) {
  const Context& context = matmul.context;
  const Expr k = matmul.k.extent();
  const Shape groups{matmul.batch.extent(), matmul.m.extent(), k / activation_group};
  const QuantizedActivations fresh{
      context.scratch({groups[0], groups[1], k / 4}, Layout::dense(DType::int32, 3)),
      context.scratch(groups, Layout::dense(DType::float32, 3))};

  const Expr group = argument(0, numel(groups));
  const Index at = unflatten(group, groups);
  const Term quad = substitute(matmul.along_k(matmul.a, matmul.m, 4, activation_group),
                               {component(), at[0], at[1], 8 * at[2] + argument(1, 8)});
  Builder builder = context.shader("quantize_activations");
  builder.constant("BITS", weight_bits);
  builder.param("group_count", numel(groups));
  builder.read("load", quad);
  builder.write("store", fresh.words, 8 * group + 4 * argument(1, 2) + component(),
                Term::result(DType::int32));
  builder.write("store_scale", fresh.scales, group, Term::result(DType::float32),
                less(component(), 1));
  constexpr int threads = 128;
  Shader shader = builder.finish(threads);
  if (const auto earlier = find_earlier(context.program, shader)) return *earlier;
  context.add("quantize", std::move(shader), ceil_div(numel(groups), threads));
  return fresh;
}

}  // namespace

std::optional<QuantizedWeights> QuantizedWeights::of(const Matmul& matmul) {
  Term field = matmul.b;
  Term scale = 1.0;
  if (field.op() == Op::mul) {
    const int side = field.args()[0].op() == Op::field ? 0 : 1;
    scale = field.args()[1 - side];
    field = Term(field.args()[side]);
  }
  if (field.op() != Op::field) return std::nullopt;
  const QuantizedWeights weights{static_cast<int>(field.args()[2].integer()), field.args()[0],
                                 scale};
  const int per_chunk = weights.per_chunk();
  if (matmul.k.sizes.size() != 1 || matmul.k.sizes[0] % per_chunk != 0) return std::nullopt;

  // k as its chunk, its word in that, and its place in the word.
  Index index = variables(matmul.node.domain());
  const auto word = static_cast<int>(index.size());
  const int place = word + 1;
  const int k = matmul.k.dims[0];
  const Expr in_word = Expr::index(place, weights.per_word());
  index[k] = per_chunk * Expr::index(k, matmul.k.sizes[0] / per_chunk) +
             weights.per_word() * Expr::index(word, 4) + in_word;
  const Term shared = substitute(scale, index);
  const bool regular = !depends_on(substitute(weights.word, index), place) &&
                       !depends_on(shared, word) && !depends_on(shared, place) &&
                       substitute(field.args()[1], index) == Term::index(weights.bits * in_word);
  return regular ? std::optional(weights) : std::nullopt;
}

Term QuantizedWeights::chunk_words(const Matmul& matmul, int k_step) const {
  return substitute(matmul.along_k(word, matmul.n, per_chunk(), k_step),
                    {per_word() * component()});
}

Term QuantizedWeights::scale_of(const Matmul& matmul, int length, int k_step) const {
  return substitute(matmul.along_k(scale, matmul.n, length, k_step), {0});
}

std::optional<QuantizedWeights> weights_for_integer_dot(const Matmul& matmul) {
  const Context& context = matmul.context;
  if (!context.fast || !matmul.node.half_operands || !context.target.has(Feature::integer_dot)) {
    return std::nullopt;
  }
  const auto weights = QuantizedWeights::of(matmul);
  if (!weights || !matmul.k.extent().constant() || matmul.k.sizes[0] % activation_group != 0) {
    return std::nullopt;
  }
  const Term scale = matmul.along_k(weights->scale, matmul.n, activation_group, activation_group);
  return depends_on(scale, 0) ? std::nullopt : weights;
}

void define_int8_operands(const Matmul& matmul, Builder& shader, const QuantizedWeights& weights,
                          int k_step) {
  const QuantizedActivations a = quantize_activations(matmul, weights.bits);
  const Expr k = round_up(matmul.k.extent(), k_step);
  shader.constant("BITS", weights.bits);
  shader.read("load_a", load_from_row(matmul, a.words, 4 * argument(2, k / 16) + component()));
  shader.read("load_a_scale", load_from_row(matmul, a.scales, argument(2, k / activation_group)));
  shader.read("load_b", weights.chunk_words(matmul, k_step));
  shader.read("load_b_scale", weights.scale_of(matmul, activation_group, k_step));
}

}  // namespace pumice::kernels
