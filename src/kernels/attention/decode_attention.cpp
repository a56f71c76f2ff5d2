// Attention for one query, as in decoding, where the time goes into reading the keys and values. A
// long cache is split among workgroups, whose results a second kernel merges (flash decoding).
#include <algorithm>
#include <bit>

#include "kernels/attention/attention.hpp"
#include "kernels/hardware.hpp"

namespace pumice::kernels {
namespace {

// Up to this many elements of keys and values per head, one workgroup is through them sooner than a
// second dispatch could merge the work of several.
constexpr int64_t most_unsplit = 65536;
// A thread holds eight quads of keys and eight of values, and then the sums of each head.
constexpr int registers_for_keys = 88;
constexpr int registers_per_head = 20;
// lavapipe cuts long loops short.
constexpr int64_t most_keys_per_part = 16384;

// How many neighbours along the batch share their keys and values, as grouped queries do.
int heads_sharing(const Attention& attention, int most) {
  const Node& node = attention.node;
  int dim = attention.rank - 3;
  while (dim >= 0 && node.shape[dim] == 1) --dim;
  for (int heads = most; dim >= 0 && heads > 1; --heads) {
    if (node.shape[dim] % heads != 0) continue;
    Index index = variables(node.domain());
    const auto member = static_cast<int>(index.size());
    index[dim] = heads * Expr::index(dim, node.shape[dim] / heads) + Expr::index(member, heads);
    const auto differs = [&](const Term& term) {
      return depends_on(substitute(term, index), member);
    };
    if (!differs(node.operands[Role::key]) && !differs(node.operands[Role::value])) return heads;
  }
  return 1;
}

// The element of the parts' tensor that a function of batch, part and quad reaches.
Index part_index(const Shape& shape) {
  return {argument(0, shape[0]), argument(1, shape[1]),
          4 * argument(2, shape[2] / 4) + component()};
}

void add_merge(const Attention& attention, TensorId parts) {
  const Context& context = attention.context;
  const Shape shape = context.tensor(parts).shape;
  const int team = context.target.software ? 1 : 16;
  const int value_quads = (attention.value_size + 3) / 4;
  Builder shader = context.shader("merge_attention", context.team_needs(context.group_size()));
  shader.constant("TEAM", team);
  shader.constant("VALUE_QUADS", value_quads);
  shader.param("batch_count", shape[0]);
  shader.param("part_count", shape[1]);
  shader.read("part", Term::load(parts, DType::float32, part_index(shape)));
  attention.define_store(shader);
  context.add("attention", shader.finish(context.group_size()),
              attention.queries * ceil_div(shape[0] * value_quads * team, context.group_size()));
}

/// Each thread of a team has `own_quads` of a key and of a value.
struct KeyTeam {
  int threads;
  int own_quads;
};

KeyTeam key_team(const Attention& attention) {
  const int quads = (std::max(attention.key_size, attention.value_size) + 3) / 4;
  const int own_quads = quads > 1 ? 2 : 1;
  return {static_cast<int>(std::bit_ceil(unsigned(quads + own_quads - 1) / own_quads)), own_quads};
}

// `groups_per_unit` is 0 where the keys are not split.
void add_decode_kernels(const Attention& attention, int threads, int groups_per_unit) {
  const Context& context = attention.context;
  const Target& target = context.target;
  const Expr& keys = attention.keys;
  const int value_quads = (attention.value_size + 3) / 4;
  const auto [team, own_quads] = key_team(attention);
  const bool split = groups_per_unit > 0;
  const int tile_keys = threads / team * 4;
  const Needs needs = context.team_needs(threads, registers_for_keys + registers_per_head);
  const int most_heads =
      (registers_per_thread(target, needs.subgroup_size) - registers_for_keys) / registers_per_head;
  const int slots = threads / std::max(team, needs.subgroup_size);
  const int heads_that_fit =
      (target.shared_bytes - 16 * threads) / (16 * slots * (team * own_quads + 1));
  const int heads = split ? heads_sharing(attention, std::min(most_heads, heads_that_fit)) : 1;

  const Expr head_groups = attention.batch.extent() / heads;
  const int64_t wanted = std::max<int64_t>(
      1, groups_per_unit * target.compute_units / context.estimate(max(head_groups, 1)));
  const Expr parts =
      split ? max(min(ceil_div(keys, tile_keys), wanted), ceil_div(keys, most_keys_per_part)) : 1;

  Builder shader = context.shader("decode_attention", needs);
  shader.constant("TEAM", team);
  shader.constant("OWN_QUADS", own_quads);
  shader.constant("VALUE_QUADS", value_quads);
  shader.constant("HEADS", heads);
  shader.constant("SPLIT", int{split});
  shader.param("part_count", parts);
  const Expr groups = attention.queries * head_groups * parts;
  shader.param("group_count", groups);
  const int padded_size = 4 * team * own_quads;
  attention.define_inputs(shader, {.threads = threads,
                                   .queries = 1,
                                   .keys = tile_keys,
                                   .key_size = padded_size,
                                   .value_size = padded_size,
                                   .load_width = 4});
  if (!split) {
    attention.define_store(shader);
    context.add("attention", shader.finish(threads), groups, attention.flops());
    return;
  }
  // After a part's sums come its highest score and its total weight.
  const Shape shape{attention.batch.extent(), parts, 4 * (value_quads + 1)};
  const TensorId sums = context.scratch(shape, Layout::dense(DType::float32, 3));
  shader.write("store", sums, flatten(part_index(shape), shape), Term::result(DType::float32));
  context.add("attention", shader.finish(threads), groups, attention.flops());
  add_merge(attention, sums);
}

}  // namespace

void add_decode_attention(const Attention& attention) {
  const Context& context = attention.context;
  const Target& target = context.target;
  const bool split = !context.shapes.holds(
      less_equal(attention.keys, most_unsplit / (attention.key_size + attention.value_size)));
  const bool roomy = target.max_invocations >= 1024 && target.shared_bytes >= 32768 &&
                     registers_per_thread(target) >= registers_for_keys + registers_per_head;
  const int most_threads = roomy && !split ? 512 : context.group_size();
  const int usual_threads = target.software ? context.group_size() : most_threads;
  constexpr int usual_groups = 4;

  Candidates candidates;
  const int least_threads = std::clamp(key_team(attention).threads, 128, usual_threads);
  for (const int threads : powers_of_two(least_threads, most_threads)) {
    for (const int groups : split ? powers_of_two(2, 8) : std::vector{0}) {
      candidates.push_back(
          {.name = fmt::format("decode_attention/threads{}/split{}", threads, groups),
           .estimate =
               doublings(threads, usual_threads) + (split ? doublings(groups, usual_groups) : 0),
           .add = [&attention, threads, groups] {
             add_decode_kernels(attention, threads, groups);
           }});
    }
  }
  add_chosen(context, attention.problem(split ? "long-decode" : "decode", 1),
             std::move(candidates));
}

}  // namespace pumice::kernels
