// Flash attention without matrix cores, in fp32 or packed fp16.
#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/attention/attention.hpp"
#include "kernels/hardware.hpp"

namespace pumice::kernels {
namespace {

// The likeliest of all tilings that fit.
constexpr size_t tilings_offered = 24;

/// The free constants of flash_attention.glsl.
struct FlashTiling {
  int threads;
  int team;
  /// The scores that one thread computes: queries by keys.
  int rows;
  int own_keys;
  /// The most chunks of a key in a stage.
  int longest_stage;
  int subgroup_size;
  /// A CPU's driver is slow to compile each access to memory, so it does not prefetch.
  bool for_cpu = false;
};

int parts_of(int size, int part) { return (size + part - 1) / part; }

/// A tiling, for one node.
struct FlashAttention {
  const Attention* attention;
  bool fp16;
  FlashTiling tiling;
  int width = fp16 ? 8 : 4;
  int queries = tiling.threads / tiling.team * tiling.rows;
  int keys = tiling.team * tiling.own_keys;
  int filled_chunks = std::max(1, parts_of(attention->key_size, width));
  int key_stages = parts_of(filled_chunks, tiling.longest_stage);
  int stage_chunks = parts_of(filled_chunks, key_stages);
  int key_chunks = key_stages * stage_chunks;
  int value_chunks = parts_of(attention->value_size, width);
  int own_chunks = parts_of(value_chunks, tiling.team);
  int stage_values =
      std::clamp(int(std::bit_floor(unsigned(keys * (stage_chunks | 1) / value_chunks))), 4, keys);
  int stage_units = std::max(keys * (stage_chunks | 1), stage_values* value_chunks);

  int shared_bytes() const {
    const int query_units = key_chunks + 1 + keys / 4 + 1;
    const int for_teams = tiling.team > tiling.subgroup_size ? tiling.threads : 0;
    return 16 * (queries * query_units + stage_units + for_teams);
  }
  bool fits(const Target& target) const {
    const bool repeats_another = tiling.longest_stage > 4 && stage_chunks <= 4;
    return tiling.threads <= target.max_invocations && shared_bytes() <= target.shared_bytes &&
           queries >= 4 && !repeats_another;
  }
  int registers() const {
    const int scores = tiling.rows * tiling.own_keys;
    const int results = tiling.rows * own_chunks * width;
    const int short_sums = fp16 ? std::max(scores, results / 2) : 0;
    return scores + results + short_sums + 6 * tiling.rows + 4 * own_chunks +
           6 * parts_of(stage_units, tiling.threads) + 24;
  }
  double cycles() const;
  std::string name() const {
    return fmt::format("{}_attention/{}x{}/{}x{}/stage{}/subgroup{}{}", fp16 ? "fp16" : "fp32",
                       queries, keys, tiling.rows, tiling.own_keys, stage_chunks * width,
                       tiling.subgroup_size, tiling.for_cpu ? "/cpu" : "");
  }
  void add() const;
};

// Counts instructions, for compute units of 128 lanes that hold 64K registers.
double FlashAttention::cycles() const {
  constexpr double per_read = 2.5;
  constexpr double per_score = 12;
  constexpr double per_row = 30;
  constexpr double per_load = 20;
  constexpr double wait_per_stage = 600;
  const Context& context = attention->context;
  const auto [threads, team, rows, own_keys, longest_stage, subgroup_size, for_cpu] = tiling;
  const int products = rows * width * (own_keys * key_chunks + keys * own_chunks);
  const int reads = key_chunks * (rows + own_keys) + keys * own_chunks + keys * rows / 4;
  const double loads = double(keys) * (key_chunks + value_chunks) / threads;
  const double per_thread = products + per_read * reads + per_load * loads +
                            rows * (per_score * own_keys + per_row + own_chunks * width);
  const int rounds_in_shared = team > subgroup_size ? rows : 0;
  const int stages = key_stages + keys / stage_values + rounds_in_shared;
  const double waiting = wait_per_stage * stages;

  const auto groups = static_cast<double>(context.estimate(
      attention->batch.extent() * ceil_div(context.class_size(attention->queries), queries)));
  const double per_unit = std::ceil(std::max(groups, 1.0) / context.target.compute_units);
  const int together = std::max(1, 65536 / (registers() * threads));
  const double per_block =
      per_unit * per_thread * threads / 128 + std::ceil(per_unit / together) * waiting;
  const double unusual = 1 + 0.05 * doublings(subgroup_size, context.target.subgroup_size);
  const double starved =
      hides_waits(context.target, threads, subgroup_size, shared_bytes()) ? 1 : 4;
  return per_block * std::ceil(double(attention->typical_keys()) / keys) * unusual * starved *
         spill_factor(context.target, registers(), subgroup_size);
}

void FlashAttention::add() const {
  Needs needs{.subgroup_size = tiling.subgroup_size};
  if (fp16) needs.features.add(Feature::fp16_arithmetic);
  Builder shader = attention->context.shader("flash_attention", needs);
  shader.constant("TEAM", tiling.team);
  shader.constant("ROWS", tiling.rows);
  shader.constant("OWN_KEYS", tiling.own_keys);
  shader.constant("KEY_CHUNKS", key_chunks);
  shader.constant("VALUE_CHUNKS", value_chunks);
  shader.constant("STAGE_CHUNKS", stage_chunks);
  shader.constant("STAGE_VALUES", stage_values);
  shader.constant("SHORT_SUM", attention->context.short_sum);
  shader.constant("FP16_SUMS", int{fp16});
  shader.report("report_overflow", sum_overflow(fp16));
  shader.constant("PREFETCH", int{!tiling.for_cpu});
  attention->add_tiles(shader, {.threads = tiling.threads,
                                .queries = queries,
                                .keys = keys,
                                .key_size = key_chunks * width,
                                .value_size = value_chunks * width,
                                .load_width = width,
                                .hides_padding = true});
}

// Every tiling that fits the device, the likeliest first.
std::vector<FlashAttention> flash_tilings(const Attention& attention, bool fp16) {
  const Target& target = attention.context.target;
  std::vector<std::pair<double, FlashAttention>> ranked;
  for (const int threads : powers_of_two(32, 256)) {
    for (const int subgroup_size : subgroup_sizes(target, threads)) {
      for (const int team : powers_of_two(4, 32)) {
        for (const auto& [rows, own_keys] : {std::pair(2, 4), {4, 4}, {2, 8}, {4, 8}}) {
          for (const int stage : {4, 8}) {
            const FlashAttention flash{
                &attention, fp16, {threads, team, rows, own_keys, stage, subgroup_size}};
            if (flash.fits(target)) ranked.emplace_back(flash.cycles(), flash);
          }
        }
      }
    }
  }
  std::ranges::stable_sort(ranked, {}, &decltype(ranked)::value_type::first);
  std::vector<FlashAttention> tilings;
  for (const auto& [cycles, flash] : ranked) tilings.push_back(flash);
  return tilings;
}

void offer_family(const Attention& attention, bool fp16, bool by_default, Candidates& candidates) {
  const bool software = attention.context.target.software;
  const std::vector<FlashAttention> tilings = flash_tilings(attention, fp16);
  const auto offer = [&](const FlashAttention& flash) {
    candidates.push_back({.name = flash.name(),
                          .estimate = flash.cycles(),
                          .add = [flash] { flash.add(); },
                          .by_default = by_default && flash.tiling.for_cpu == software});
  };
  const size_t offered = by_default ? tilings_offered : tilings_offered / 4;
  for (size_t i = 0; i < std::min(tilings.size(), offered); ++i) offer(tilings[i]);
  if (!software) return;
  const auto smallest = std::ranges::find_if(tilings, [](const FlashAttention& flash) {
    return flash.tiling.rows == 2 && flash.own_chunks <= 4 && flash.tiling.threads <= 64;
  });
  if (smallest == tilings.end()) return;
  FlashAttention for_cpu = *smallest;
  for_cpu.tiling.for_cpu = true;
  offer(for_cpu);
}

}  // namespace

void offer_flash_attention(const Attention& attention, Candidates& candidates) {
  const Context& context = attention.context;
  const bool by_default = std::ranges::none_of(candidates, &Candidate::by_default);
  const bool fp16 = context.sums_in_fp16(attention.node);
  const bool prefers_fp16 = fp16 && packs_halves(context.target);
  if (fp16) offer_family(attention, true, by_default && prefers_fp16, candidates);
  offer_family(attention, false, by_default && !prefers_fp16, candidates);
}

}  // namespace pumice::kernels
