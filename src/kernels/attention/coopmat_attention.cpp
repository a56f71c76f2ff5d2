// Flash attention on matrix cores, through cooperative matrices.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/attention/attention.hpp"
#include "kernels/coopmat.hpp"
#include "kernels/hardware.hpp"

namespace pumice::kernels {
namespace {

constexpr int64_t few_keys = 256;

/// The free constants of coopmat_attention.glsl.
struct CoopmatAttentionTiling {
  /// Subgroups down the queries, and across a value.
  int down;
  int parts;
  int rows;
  bool shared_queries;
};

int matrices_in(int size, int side) { return std::max(1, (size + side - 1) / side); }

/// A score as a term times a positive number, which the softmax can apply for free.
std::pair<Term, double> without_scale(const Term& score) {
  const std::vector<Term>& args = score.args();
  if (score.op() == Op::mul && args[0].op() == Op::result && args[1].op() == Op::constant &&
      args[1].real() > 1e-9 && args[1].real() < 1e9) {
    return {args[0], args[1].real()};
  }
  const auto visible = visible_side(score);
  if (!visible) return {score, 1};
  std::vector<Term> unscaled = args;
  const auto [term, scale] = without_scale(args[*visible]);
  unscaled[*visible] = term;
  return {score.with(unscaled, {}), scale};
}

/// A tiling, for one node.
struct CoopmatAttention {
  const Attention* attention;
  MatrixShape matrix;
  CoopmatAttentionTiling tiling;
  const Target* target = &attention->context.target;
  int subgroups = tiling.down * tiling.parts;
  int threads = subgroups * matrix_subgroup_size(*target);
  int queries = tiling.down * tiling.rows * matrix.m;
  int keys = 4 * matrix.n;
  int key_steps = matrices_in(attention->key_size, matrix.k);
  int value_matrices = matrices_in(attention->value_size, matrix.n);
  int value_blocks = matrices_in(value_matrices, tiling.parts);

  int shared_bytes(bool overlaid) const {
    const int key_pitch = key_steps * matrix.k / 8 | 1;
    const int value_pitch = value_matrices * matrix.n / 8 | 1;
    return 16 * (keys * (overlaid ? std::max(key_pitch, value_pitch) : key_pitch + value_pitch) +
                 (tiling.shared_queries ? queries * key_pitch : 0) +
                 subgroups * matrix.m * (matrix.n / 4 | 1));
  }
  double registers() const {
    const double accumulator = double(matrix.m * matrix.n) / matrix_subgroup_size(*target);
    const double operand = matrix_operand_registers(*target, matrix);
    const double in_flight = keys * std::max(key_steps, value_matrices) * matrix.k / 2.0 / threads;
    const int held_queries = tiling.shared_queries ? 1 : key_steps;
    return tiling.rows * ((value_blocks + 6) * accumulator + held_queries * operand) + accumulator +
           2 * operand + 1.5 * in_flight + 12;
  }
  /// That a compute unit holds, in its four quarters.
  double most_subgroups(double each) const {
    const double used = std::min<double>(each, matrix_registers_per_thread(*target));
    return 4 * std::floor(registers_per_unit / (4 * used * matrix_subgroup_size(*target)));
  }
  bool fits() const {
    return threads <= target->max_invocations && subgroups >= 2 && subgroups <= 12 &&
           shared_bytes(true) <= target->shared_bytes && (tiling.parts == 1 || value_blocks >= 2) &&
           registers() <= matrix_registers_per_thread(*target) &&
           subgroups <= most_subgroups(registers());
  }
  bool is_overlaid() const {
    const int apart = shared_bytes(false);
    return apart > target->shared_bytes ||
           !hides_waits(*target, threads, threads / subgroups, apart);
  }
  bool has_occupancy() const {
    return hides_waits(*target, threads, threads / subgroups, shared_bytes(is_overlaid()));
  }
  double nanoseconds() const;
  std::string name() const {
    return fmt::format("coopmat_attention/{}x{}/rows{}/parts{}{}", queries, keys, tiling.rows,
                       tiling.parts, tiling.shared_queries ? "/shared" : "");
  }
  void add() const;
};

// Counts a block of keys, for compute units that run four subgroups side by side. Reading matrices
// from shared memory and the softmax take far longer than the products do.
double CoopmatAttention::nanoseconds() const {
  constexpr double per_product = 1.6;
  constexpr double per_read = 7;
  constexpr double per_softmax = 330;
  constexpr double per_load = 32;
  // What a compiler adds if it has registers to spare.
  constexpr double eager_registers = 50;
  const Context& context = attention->context;
  const int matrices = 4 * (key_steps + value_blocks);
  const int reads = matrices + (tiling.shared_queries ? tiling.rows * key_steps : 0);
  const double loads = keys * matrix.k * (key_steps + value_matrices) / 8.0 / threads;
  const double per_subgroup =
      tiling.rows * (per_product * matrices + per_softmax) + per_read * reads + per_load * loads;
  const auto groups = static_cast<double>(context.estimate(
      attention->batch.extent() * ceil_div(context.class_size(attention->queries), queries)));
  const double per_unit = std::ceil(std::max(groups, 1.0) / target->compute_units);
  const double together =
      std::max(1.0, std::floor(most_subgroups(registers() + eager_registers) / subgroups));
  // More subgroups at a time hide more of their waits. A workgroup that has a unit to itself
  // leaves that idle at each barrier.
  const auto round = [&](double resident) {
    return resident == 0 ? 0
                         : (1 + std::ceil(resident * subgroups / 4)) * (resident == 1 ? 1.15 : 1);
  };
  return (std::floor(per_unit / together) * round(together) +
          round(std::fmod(per_unit, together))) *
         per_subgroup;
}

void CoopmatAttention::add() const {
  Builder shader = attention->context.shader("coopmat_attention", matrix_needs(*target));
  define_matrix_shape(shader, matrix);
  shader.constant("ROWS", tiling.rows);
  shader.constant("PARTS", tiling.parts);
  shader.constant("KEY_SIZE", key_steps * matrix.k);
  shader.constant("VALUE_SIZE", value_matrices * matrix.n);
  shader.constant("OVERLAID", int{is_overlaid()});
  shader.constant("SHARED_QUERIES", int{tiling.shared_queries});
  shader.constant("LOCKSTEP",
                  int{target->software || std::ranges::count(target->forced, "gpu") > 0});
  const AttentionTile tile{.threads = threads,
                           .queries = queries,
                           .keys = keys,
                           .key_size = key_steps * matrix.k,
                           .value_size = value_matrices * matrix.n,
                           .load_width = 8,
                           .key_spread = matrix.n,
                           .keeps_range = true};
  const auto [score, scale] = without_scale(attention->node.operands[Role::score]);
  Node unscaled = attention->node;
  unscaled.operands.set(Role::score, score);
  const Attention inner{attention->context, unscaled, attention->out};
  shader.read("score_scale", scale * std::numbers::log2e);
  inner.define_open_keys(shader, tile);
  inner.add_tiles(shader, tile);
}

// Scores become the next product's operand, and a lane takes each of their rows.
bool suits_attention(const Target& target, const MatrixShape& matrix) {
  return matrix.n == matrix.k && matrix.m <= matrix_subgroup_size(target) &&
         matrix.m * matrix.n <= 2048 && with_fp16_sums(target, matrix);
}

}  // namespace

void offer_coopmat_attention(const Attention& attention, Candidates& candidates) {
  const Target& target = attention.context.target;
  const auto matrix = best_matrix_shape(target);
  if (!matrix || !attention.node.half_operands || !suits_attention(target, *matrix)) return;
  // It takes longer to start than staged_attention.glsl, and loads a mask element by element.
  const bool by_default = !target.software && attention.typical_keys() > few_keys &&
                          !contains(attention.node.operands[Role::score], Op::load);
  for (const int down : {1, 2, 4, 8, 12}) {
    for (const int parts : powers_of_two(1, 4)) {
      for (const auto& [rows, shared] : {std::pair(1, false), {2, false}, {1, true}, {2, true}}) {
        const CoopmatAttention flash{&attention, *matrix, {down, parts, rows, shared}};
        if (!flash.fits()) continue;
        candidates.push_back({.name = flash.name(),
                              .estimate = flash.nanoseconds(),
                              .add = [flash] { flash.add(); },
                              .by_default = by_default && flash.has_occupancy()});
      }
    }
  }
}

}  // namespace pumice::kernels
