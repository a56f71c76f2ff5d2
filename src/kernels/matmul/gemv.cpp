// A matmul with one row, as in decoding.
#include "kernels/matmul/gemv.hpp"

#include <algorithm>
#include <bit>

#include "kernels/matmul/quantized.hpp"

namespace pumice::kernels {
namespace {

/// The constants of gemv.glsl.
struct GemvTiling {
  int threads = 0;
  int team = 1;
  int steps = 1;
};

struct Gemv {
  const Matmul& matmul;
  const Node* norm;
  const Matmul* gate;
  const Context& context = matmul.context;
  int bits = bits_per_weight(matmul);
  int gemvs = gate != nullptr ? 2 : 1;
  /// Of 16 bytes, in a column of B.
  int64_t chunks = context.estimate(ceil_div(matmul.k.extent(), 128 / bits));
  int64_t columns = context.estimate(matmul.batch.extent() * matmul.n.extent());

  GemvTiling rule_of_thumb() const;
  std::string problem() const;
  void define_weights(Builder& shader, const std::string& name, const Matmul* source,
                      int k_step) const;
  void define_prologue(Builder& shader, int threads, int k_step) const;
  void add(const GemvTiling& tiling) const;
};

GemvTiling Gemv::rule_of_thumb() const {
  // A CPU gains nothing from many loads in flight, and pays dearly for barriers.
  if (context.target.software)
    return {.threads = context.group_size(), .team = chunks >= 32 ? 8 : 1};

  // Teams grow until their reads coalesce, and on while the device has room.
  const int64_t threads_to_fill = int64_t{context.target.compute_units} * 512;
  GemvTiling tiling;
  while (tiling.team < context.group_size() && tiling.team < chunks &&
         (tiling.team < 32 || columns / 4 * tiling.team < threads_to_fill)) {
    tiling.team *= 2;
  }
  tiling.threads = std::max(tiling.team, 128);
  // More loads in flight cost more in registers than they gain.
  if (bits >= 16 && gemvs == 1 && chunks > tiling.team) tiling.steps = 2;
  return tiling;
}

std::string Gemv::problem() const {
  return fmt::format("gemv {}x{} {} {}>{}{}{}{}", columns, context.estimate(matmul.k.extent()),
                     format_of(context, matmul.a), format_of(context, matmul.b),
                     format_of(context, matmul.out), norm != nullptr ? " norm" : "",
                     gate != nullptr ? " gate" : "", context.arithmetic_of(matmul.node));
}

void Gemv::define_weights(Builder& shader, const std::string& name, const Matmul* source,
                          int k_step) const {
  Term scale = 1.0;
  if (source == nullptr) {
    shader.read(name, 0);
  } else if (const auto weights = QuantizedWeights::of(*source)) {
    shader.read(name, weights->chunk_words(*source, k_step));
    scale = weights->chunk_scale(*source, k_step);
  } else {
    const Term chunk = source->along_k(source->b, source->n, 128 / bits, k_step);
    bits == 16 ? shader.read_halves(name, chunk) : shader.read(name, chunk);
  }
  shader.read(name + "_scale", scale);
}

void Gemv::define_prologue(Builder& shader, int threads, int k_step) const {
  shader.constant("NORM_QUADS", norm != nullptr ? matmul.k.extent().offset() / 4 : 0);
  shader.constant("CENTRED", int{norm != nullptr && norm->norm == Norm::standard});
  shader.constant("ROUNDED", int{norm != nullptr && norm->layout.dtype == DType::float16});
  shader.read("epsilon", norm != nullptr ? norm->epsilon : 0.0);
  if (norm == nullptr) {
    shader.read("load_a", matmul.along_k(matmul.a, matmul.m, 4, k_step));
    shader.read("norm_epilogue", 0.0);
    return;
  }
  const Term raw = substitute(norm->operands[Role::element], matmul.a.exprs());
  shader.read("load_a", matmul.along_k(cast(raw, DType::float32), matmul.m, 4, 4 * threads));
  Index index(norm->shape.size());
  index.back() = 4 * argument(0, matmul.k.extent() / 4) + component();
  shader.read("norm_epilogue", substitute(norm->body, index));
}

void Gemv::add(const GemvTiling& tiling) const {
  const auto [threads, team, steps] = tiling;
  const int k_step = team * steps * 128 / bits;
  Builder shader = context.shader("gemv", context.team_needs(threads));
  shader.constant("TEAM", team);
  shader.constant("BITS", bits);
  shader.constant("STEPS", steps);
  shader.constant("GEMVS", gemvs);
  const Expr groups = matmul.define_grid(shader, 1, threads / team * 4);
  define_prologue(shader, threads, k_step);
  define_weights(shader, "load_b", &matmul, k_step);
  define_weights(shader, "load_gate", gate, k_step);

  Term body = matmul.node.body;
  if (gate != nullptr) {
    const Term gated = Term::load(gate->out, gate->node.dtype, variables(matmul.node.shape));
    body = replace(body, gated, Term::result(DType::float32, 1));
  }
  // The gate is never stored, so it rounds here as a store would.
  shader.read("gate_epilogue",
              gate != nullptr ? gate->at_result(cast(gate->node.body, gate->node.dtype)) : 0.0);
  matmul.define_epilogue(shader, body);
  matmul.add(shader.finish(threads), groups);
  context.program.kernels.back().flops = 2 * gemvs * numel(matmul.node.domain());
}

}  // namespace

int bits_per_weight(const Matmul& matmul) {
  if (const auto weights = QuantizedWeights::of(matmul)) return weights->bits;
  const bool halves = matmul.b.op() == Op::load && matmul.k.extent() % 8 == 0 &&
                      matmul.context.tensor(matmul.b.node()).layout.dtype == DType::float16;
  return halves ? 16 : 32;
}

void add_gemv(const Matmul& matmul, const Node* norm, const Matmul* gate) {
  const Gemv gemv{matmul, norm, gate};
  const GemvTiling rule = gemv.rule_of_thumb();
  Candidates candidates;
  for (const int threads : powers_of_two(128, gemv.context.group_size())) {
    for (const int team : powers_of_two(std::min(rule.team, 8), threads)) {
      for (const int steps : {1, 2}) {
        const bool idles = team * steps >= 2 * gemv.chunks;
        if (idles && (team != rule.team || steps != rule.steps)) continue;
        candidates.push_back(
            {.name = fmt::format("gemv/threads{}/team{}/steps{}", threads, team, steps),
             .estimate = doublings(threads, rule.threads) + doublings(team, rule.team) +
                         doublings(steps, rule.steps),
             .add = [&gemv, threads, team, steps] { gemv.add({threads, team, steps}); }});
      }
    }
  }
  add_chosen(gemv.context, gemv.problem(), std::move(candidates));
}

}  // namespace pumice::kernels
