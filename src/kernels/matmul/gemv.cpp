// A matmul with one row, as in decoding.
#include "kernels/matmul/gemv.hpp"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "kernels/matmul/quantized.hpp"

namespace pumice::kernels {
namespace {

// A float that needs all that the term loads, each under its own guards.
Term sum_of_loads(const Term& term) {
  std::unordered_map<uint64_t, Term> sums;
  visit(term, [&](const Term& part) {
    Term sum = 0.0;
    if (part.op() == Op::load) {
      sum = cast(part, DType::float32);
    } else if (part.op() == Op::guard && contains(part, Op::load)) {
      sum = guard(part.exprs()[0], sums[part.args()[0].hash()], sums[part.args()[1].hash()]);
    } else {
      for (const Term& arg : part.args()) {
        if (contains(arg, Op::load)) sum = sum + sums[arg.hash()];
      }
    }
    sums[part.hash()] = contains(sum, Op::result) ? 0.0 : sum;
  });
  return sums[term.hash()];
}

/// The constants of gemv.glsl.
struct GemvTiling {
  int threads = 0;
  int team = 1;
  int steps = 1;
  bool integer_dot = false;
};

struct Gemv {
  const Matmul& matmul;
  const Node* prologue;
  const Matmul* gate;
  const Node* norm = prologue != nullptr && prologue->kind == Kind::row ? prologue : nullptr;
  const Context& context = matmul.context;
  int bits = bits_per_weight(matmul);
  int gemvs = gate != nullptr ? 2 : 1;
  /// Of 16 bytes, in a column of B.
  int64_t chunks = context.estimate(ceil_div(matmul.k.extent(), 128 / bits));
  int64_t columns = context.estimate(matmul.batch.extent() * matmul.n.extent());

  GemvTiling rule_of_thumb(bool integer_dot) const;
  bool suits_integer_dot() const;
  bool fits(const GemvTiling& tiling) const;
  void offer(bool integer_dot, bool by_default, Candidates& candidates) const;
  int registers(const GemvTiling& tiling) const {
    return tiling.steps * (20 * gemvs + (tiling.integer_dot ? 0 : 128 / bits)) + 48;
  }
  std::string problem() const;
  void define_weights(Builder& shader, const std::string& name, const Matmul* source,
                      int k_step) const;
  void define_prologue(Builder& shader, const GemvTiling& tiling, int k_step) const;
  void add(const GemvTiling& tiling) const;
};

GemvTiling Gemv::rule_of_thumb(bool integer_dot) const {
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
  if (integer_dot) {
    // Each workgroup quantises the row, so it should have many columns to use it on.
    tiling.threads = context.group_size();
    tiling.team = std::min(tiling.team, tiling.threads / 4);
  }
  // More loads in flight cost more in registers than they gain.
  if (bits >= 16 && gemvs == 1 && chunks > tiling.team) tiling.steps = 2;
  return tiling;
}

std::string Gemv::problem() const {
  return fmt::format("gemv {}x{} {} {}>{}{}{}{}", columns, context.estimate(matmul.k.extent()),
                     format_of(context, matmul.a), format_of(context, matmul.b),
                     format_of(context, matmul.out),
                     norm != nullptr       ? " norm"
                     : prologue != nullptr ? " map"
                                           : "",
                     gate != nullptr ? " gate" : "", context.arithmetic_of(matmul.node));
}

void Gemv::define_weights(Builder& shader, const std::string& name, const Matmul* source,
                          int k_step) const {
  Term scale = 1.0;
  if (source == nullptr) {
    shader.read(name, 0);
  } else if (const auto weights = QuantizedWeights::of(*source)) {
    shader.read(name, weights->chunk_words(*source, k_step));
    scale = weights->scale_of(*source, weights->per_chunk(), k_step);
  } else {
    const Term chunk = source->along_k(source->b, source->n, 128 / bits, k_step);
    shader.read_chunk(name, chunk, 128 / bits);
  }
  shader.read(name + "_scale", scale);
}

void Gemv::define_prologue(Builder& shader, const GemvTiling& tiling, int k_step) const {
  constexpr int64_t most_kept = 8;
  const bool prepared = prologue != nullptr || tiling.integer_dot;
  const int64_t quads = prepared ? matmul.k.extent().offset() / 4 : 0;
  const int64_t run = tiling.integer_dot ? 2 : 1;
  const int64_t share = round_up(ceil_div(quads, tiling.threads), run).offset();
  const auto kept = static_cast<int>(norm != nullptr ? share : std::min(share, most_kept));
  shader.constant("ROW_QUADS", quads);
  shader.constant("KEPT", kept);
  shader.constant("NORM", int{norm != nullptr});
  shader.constant("CENTRED", int{norm != nullptr && norm->norm == Norm::standard});
  shader.constant("ROUNDED", int{norm != nullptr && norm->layout.dtype == DType::float16});
  shader.read("epsilon", norm != nullptr ? norm->epsilon : 0.0);
  Term row = matmul.a;
  Term normalised = 0.0;
  if (norm != nullptr) {
    row = cast(substitute(norm->operands[Role::element], matmul.a.exprs()), DType::float32);
    Index index(norm->shape.size());
    index.back() = 4 * argument(0, quads) + component();
    normalised = substitute(norm->body, index);
  } else if (prologue != nullptr) {
    row = substitute(prologue->body, matmul.a.exprs());
  }
  shader.read("load_a",
              matmul.along_k(row, matmul.m, 4, prepared ? 4 * kept * tiling.threads : k_step));
  shader.read("norm_epilogue", normalised);
}

void Gemv::add(const GemvTiling& tiling) const {
  const auto [threads, team, steps, integer_dot] = tiling;
  const int k_step = team * steps * 128 / bits;
  Needs needs = context.team_needs(threads, registers(tiling));
  if (integer_dot) needs.features.add(Feature::integer_dot);
  Builder shader = context.shader("gemv", needs);
  shader.constant("TEAM", team);
  shader.constant("BITS", bits);
  shader.constant("STEPS", steps);
  shader.constant("GEMVS", gemvs);
  const Expr groups = matmul.define_grid(shader, 1, threads / team * 4);
  define_prologue(shader, tiling, k_step);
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
  const bool loads_early = !context.target.software && !contains(body, Op::check);
  shader.read("epilogue_loads", loads_early ? matmul.at_result(sum_of_loads(body)) : 0.0);
  matmul.add(shader.finish(threads), groups);
  context.program.kernels.back().flops = 2 * gemvs * numel(matmul.node.domain());
}

bool Gemv::suits_integer_dot() const {
  return context.target.has_subgroups() && weights_for_integer_dot(matmul) &&
         (gate == nullptr || weights_for_integer_dot(*gate));
}

bool Gemv::fits(const GemvTiling& tiling) const {
  const Target& target = context.target;
  const int64_t k = matmul.k.extent().offset();
  const int64_t row_bytes = tiling.integer_dot ? k + k / 8 : prologue != nullptr ? 4 * k : 0;
  return tiling.threads <= target.max_invocations &&
         row_bytes + 128 + 16 * tiling.threads <= target.shared_bytes &&
         (!tiling.integer_dot || context.team_needs(tiling.threads).subgroup_size >= 4);
}

void Gemv::offer(bool integer_dot, bool by_default, Candidates& candidates) const {
  const GemvTiling rule = rule_of_thumb(integer_dot);
  for (const int threads : powers_of_two(128, integer_dot ? 1024 : context.group_size())) {
    for (const int team : powers_of_two(std::min(rule.team, 8), std::min(threads, 256))) {
      for (const int steps : {1, 2}) {
        const GemvTiling tiling{threads, team, steps, integer_dot};
        const bool idles = team * steps >= 2 * chunks;
        if (!fits(tiling) || (idles && (team != rule.team || steps != rule.steps))) continue;
        candidates.push_back(
            {.name = fmt::format("{}/threads{}/team{}/steps{}", integer_dot ? "int8_gemv" : "gemv",
                                 threads, team, steps),
             .estimate = doublings(threads, rule.threads) + doublings(team, rule.team) +
                         doublings(steps, rule.steps),
             .add = [this, tiling] { add(tiling); },
             .by_default = by_default});
      }
    }
  }
}

}  // namespace

int bits_per_weight(const Matmul& matmul) {
  if (const auto weights = QuantizedWeights::of(matmul)) return weights->bits;
  const bool halves = matmul.b.op() == Op::load && matmul.k.extent() % 8 == 0 &&
                      matmul.context.tensor(matmul.b.node()).layout.dtype == DType::float16;
  return halves ? 16 : 32;
}

void add_gemv(const Matmul& matmul, const Node* prologue, const Matmul* gate) {
  const Gemv gemv{matmul, prologue, gate};
  const bool fast_dot = gemv.context.target.fast_integer_dot;
  Candidates candidates;
  if (gemv.suits_integer_dot()) gemv.offer(true, fast_dot, candidates);
  gemv.offer(false, candidates.empty() || !fast_dot, candidates);
  add_chosen(gemv.context, gemv.problem(), std::move(candidates));
}

}  // namespace pumice::kernels
