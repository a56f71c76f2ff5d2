#include "kernels/matmul/quantized.hpp"

namespace pumice::kernels {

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

Term QuantizedWeights::chunk_scale(const Matmul& matmul, int k_step) const {
  return substitute(matmul.along_k(scale, matmul.n, per_chunk(), k_step), {0});
}

}  // namespace pumice::kernels
