// GEMM through shared memory, without matrix cores: in fp32, in packed fp16, or by integer dot
// products.
#include <algorithm>
#include <span>

#include "kernels/hardware.hpp"
#include "kernels/matmul/gemm.hpp"
#include "kernels/matmul/quantized.hpp"

namespace pumice::kernels {
namespace {

/// The constants of tiled_gemm.glsl.
struct Tiling {
  int m;
  int n;
  int k;
  /// The results that one thread sums.
  int thread_m = 4;
  int thread_n = 4;
  int k_slices = 1;
  /// A CPU's driver is slow to compile each access to memory, so this has few, and no prefetch.
  bool for_cpu = false;

  int threads() const { return m / thread_m * (n / thread_n) * k_slices; }
};

// Each table has some that fit the weakest device's 128 threads and 16 KiB.
constexpr Tiling fp32_tilings[] = {
    {.m = 128, .n = 128, .k = 32, .thread_m = 8, .thread_n = 8},
    {.m = 64, .n = 64, .k = 32, .thread_m = 8},
    {.m = 64, .n = 32, .k = 32},
    {.m = 32, .n = 32, .k = 64, .k_slices = 4},
    {.m = 16, .n = 16, .k = 128, .k_slices = 16},
    {.m = 16, .n = 16, .k = 64, .k_slices = 8},
    {.m = 32, .n = 32, .k = 8, .for_cpu = true},
};
constexpr Tiling fp16_tilings[] = {
    {.m = 64, .n = 64, .k = 128, .thread_m = 8},
    {.m = 64, .n = 64, .k = 64},
    {.m = 64, .n = 32, .k = 64},
    {.m = 64, .n = 32, .k = 32},
    {.m = 32, .n = 32, .k = 128, .k_slices = 4},
    {.m = 16, .n = 16, .k = 256, .k_slices = 16},
    {.m = 16, .n = 16, .k = 128, .k_slices = 8},
    {.m = 32, .n = 32, .k = 8, .for_cpu = true},
};
constexpr Tiling int8_tilings[] = {
    {.m = 64, .n = 64, .k = 128, .thread_m = 8},  {.m = 64, .n = 32, .k = 64},
    {.m = 32, .n = 32, .k = 256, .k_slices = 4},  {.m = 16, .n = 16, .k = 256, .k_slices = 8},
    {.m = 32, .n = 32, .k = 32, .for_cpu = true},
};

constexpr Tiling pairwise_tilings[] = {
    {.m = 64, .n = 64, .k = 32, .thread_m = 8},
    {.m = 64, .n = 32, .k = 16},
    {.m = 32, .n = 32, .k = 8, .for_cpu = true},
};

/// A template that includes tiled_gemm.glsl.
struct Arithmetic {
  const char* name;
  std::span<const Tiling> tilings;
  const GemmCosts& costs;
  /// Of an operand's element in shared memory.
  double element_bytes;
  /// What a thread holds for each of its results, and for each of its rows and columns.
  double registers_per_result;
  double registers_per_line;

  int shared_bytes(const Tiling& t) const {
    const auto operands = static_cast<int>((t.m + t.n) * (t.k * element_bytes + 16)) + 128;
    return std::max(operands, t.k_slices > 1 ? 4 * t.m * t.n * t.k_slices : 0);
  }
  double registers(const Tiling& t) const {
    const double in_flight = (t.m + t.n) * t.k * element_bytes / 4 / t.threads();
    return t.thread_m * t.thread_n * registers_per_result +
           (t.thread_m + t.thread_n) * registers_per_line + in_flight + 24;
  }
};

const Arithmetic fp32_arithmetic{.name = "fp32_gemm",
                                 .tilings = fp32_tilings,
                                 .costs = fp32_gemm_costs,
                                 .element_bytes = 4,
                                 .registers_per_result = 1,
                                 .registers_per_line = 2.5};
const Arithmetic fp16_arithmetic{.name = "fp16_gemm",
                                 .tilings = fp16_tilings,
                                 .costs = fp16_gemm_costs,
                                 .element_bytes = 2,
                                 .registers_per_result = 2,
                                 .registers_per_line = 2.5};
const Arithmetic pairwise_arithmetic{.name = "pairwise",
                                     .tilings = pairwise_tilings,
                                     .costs = fp32_gemm_costs,
                                     .element_bytes = 4,
                                     .registers_per_result = 1,
                                     .registers_per_line = 4};
// A scale of four bytes goes with every 32 elements.
const Arithmetic int8_arithmetic{.name = "int8_gemm",
                                 .tilings = int8_tilings,
                                 .costs = int8_gemm_costs,
                                 .element_bytes = 1.125,
                                 .registers_per_result = 1,
                                 .registers_per_line = 5};

void add_tiled(const Matmul& matmul, Builder& shader, const Tiling& tiling) {
  shader.constant("TILE_M", tiling.m);
  shader.constant("TILE_N", tiling.n);
  shader.constant("TILE_K", tiling.k);
  shader.constant("THREAD_M", tiling.thread_m);
  shader.constant("THREAD_N", tiling.thread_n);
  shader.constant("K_SLICES", tiling.k_slices);
  shader.constant("UNROLLED_STEPS", int{unrolls_steps(matmul.context.target)});
  shader.constant("PREFETCH", int{!tiling.for_cpu});
  const Expr groups = matmul.define_grid(shader, tiling.m, tiling.n);
  matmul.define_epilogue(shader, matmul.node.body);
  matmul.add(shader.finish(tiling.threads()), groups);
}

bool only_loads(const Term& term) {
  if (term.op() == Op::guard) return std::ranges::all_of(term.args(), only_loads);
  return term.op() == Op::load || term == Term(0.0);
}

// Whether the operand is stored as halves, in whole octets.
bool is_stored_in_halves(const Matmul& matmul, const Term& operand, const Axis& along) {
  return only_loads(operand) && along.sizes.back() % 8 == 0 &&
         std::ranges::all_of(loads_of(operand), [&](const Term& load) {
           return matmul.context.program.tensors[load.node()].layout.dtype == DType::float16;
         });
}

void define_float_operands(const Matmul& matmul, Builder& shader, const Tiling& tiling, bool fp16) {
  const auto define = [&](const char* name, char letter, const Term& term, const Axis& side,
                          int lines) {
    const bool transposed = matmul.is_transposed(term, side);
    const bool halves = fp16 || is_stored_in_halves(matmul, term, transposed ? side : matmul.k);
    const int width = halves ? 8 : 4;
    shader.constant(fmt::format("{}_HALVES", letter), int{halves});
    shader.constant(fmt::format("{}_TRANSPOSED", letter), int{transposed});
    shader.read_chunk(name,
                      transposed ? matmul.along_side(term, side, width, tiling.k, lines)
                                 : matmul.along_k(term, side, width, tiling.k),
                      width);
  };
  define("load_a", 'A', matmul.a, matmul.m, tiling.m);
  define("load_b", 'B', matmul.b, matmul.n, tiling.n);
  matmul.define_overflow_check(shader, fp16);
}

void add_float_gemm(const Matmul& matmul, const Tiling& tiling, bool fp16) {
  Builder shader = fp16 ? matmul.context.shader("fp16_gemm", {{Feature::fp16_arithmetic}})
                        : matmul.context.shader("fp32_gemm");
  define_float_operands(matmul, shader, tiling, fp16);
  if (fp16) shader.constant("SHORT_SUM", matmul.context.short_sum);
  add_tiled(matmul, shader, tiling);
}

void add_int8_gemm(const Matmul& matmul, const Tiling& tiling, const QuantizedWeights& weights) {
  Builder shader = matmul.context.shader("int8_gemm", {{Feature::integer_dot}});
  define_int8_operands(matmul, shader, weights, tiling.k);
  matmul.define_overflow_check(shader, false);
  add_tiled(matmul, shader, tiling);
}

void offer_tilings(const Matmul& matmul, const GemmSize& size, const Arithmetic& arithmetic,
                   bool by_default, const std::function<void(const Tiling&)>& add,
                   Candidates& candidates) {
  const Target& target = matmul.context.target;
  for (const Tiling& t : arithmetic.tilings) {
    if (t.threads() > target.max_invocations || arithmetic.shared_bytes(t) > target.shared_bytes ||
        (t.for_cpu && !target.software)) {
      continue;
    }
    const GemmTile tile{.m = t.m,
                        .n = t.n,
                        .k = t.k,
                        .k_slices = t.k_slices,
                        .threads = t.threads(),
                        .registers = arithmetic.registers(t),
                        .loads = double(t.m + t.n),
                        .shared_reads = t.m * t.n * (1.0 / t.thread_m + 1.0 / t.thread_n)};
    Candidate candidate = estimated(
        {.name = fmt::format("{}/{}x{}x{}/{}x{}x{}", arithmetic.name, t.m, t.n, t.k, t.thread_m,
                             t.thread_n, t.k / t.k_slices),
         .add = [add, &t] { add(t); },
         .by_default = by_default && t.for_cpu == target.software && has_shared_memory(target)},
        tile, arithmetic.costs, size, target);
    // A thread transposes a whole square of halves, and others wait if there are too few of those.
    const auto idles = [&](const Term& operand, const Axis& side, int lines) {
      return lines * t.k < 64 * t.threads() && matmul.is_transposed(operand, side);
    };
    if (&arithmetic == &fp16_arithmetic &&
        (idles(matmul.a, matmul.m, t.m) || idles(matmul.b, matmul.n, t.n))) {
      candidate.estimate *= 1.2;
    }
    candidates.push_back(std::move(candidate));
  }
}

}  // namespace

void offer_tiled_gemm(const Matmul& matmul, const GemmSize& size, Candidates& candidates) {
  const auto weights = weights_for_integer_dot(matmul);
  const bool int8 = weights && matmul.context.target.fast_integer_dot;
  const bool fp16 = matmul.context.sums_in_fp16(matmul.node);
  const bool prefers_fp16 = fp16 && !int8 && packs_halves(matmul.context.target);
  if (weights) {
    const auto add = [&matmul, weights](const Tiling& t) { add_int8_gemm(matmul, t, *weights); };
    offer_tilings(matmul, size, int8_arithmetic, int8, add, candidates);
  }
  if (fp16) {
    const auto add = [&matmul](const Tiling& t) { add_float_gemm(matmul, t, true); };
    offer_tilings(matmul, size, fp16_arithmetic, prefers_fp16, add, candidates);
  }
  const auto add = [&matmul](const Tiling& t) { add_float_gemm(matmul, t, false); };
  offer_tilings(matmul, size, fp32_arithmetic, !int8 && !prefers_fp16, add, candidates);
}

void offer_pairwise(const Matmul& matmul, const GemmSize& size, const Term& of_pair,
                    Candidates& candidates) {
  const auto add = [&matmul, of_pair](const Tiling& tiling) {
    Builder shader = matmul.context.shader("pairwise");
    define_float_operands(matmul, shader, tiling, false);
    const Op combine = matmul.node.combine;
    shader.param("pair_count", numel(matmul.node.inner));
    shader.read("identity", identity_of(combine, DType::float32));
    shader.read("include_pair", apply(combine, {Term::result(DType::float32), of_pair}));
    add_tiled(matmul, shader, tiling);
  };
  offer_tilings(matmul, size, pairwise_arithmetic, true, add, candidates);
}

}  // namespace pumice::kernels
