#include <algorithm>
#include <array>
#include <bit>

#include "kernels/axis.hpp"
#include "kernels/candidates.hpp"

namespace pumice::kernels {
namespace {

// lavapipe cuts long loops short.
constexpr int64_t most_blocks = 4096;
// A row's run of this many neighbours fills a subgroup's loads by itself.
constexpr int64_t long_run = 256;
constexpr int most_lane_quads = 32;

/// A node's values as batches of steps by lanes. Where rows are interleaved in memory, as the
/// groups of a channels-last image are, the lanes are those rows and what lies contiguous of each.
/// Otherwise they are just the four components of a quad of steps.
struct Sheet {
  Axis batch;
  Axis lane_rows;
  Axis within_row;
  Axis steps;

  bool is_interleaved() const { return !lane_rows.dims.empty(); }
  Expr lanes_per_row() const { return is_interleaved() ? within_row.extent() : 4; }
  Expr quads() const { return ceil_div(lane_rows.extent() * lanes_per_row(), 4); }
  Expr step_count() const { return ceil_div(steps.extent(), is_interleaved() ? 1 : 4); }
};

Sheet sheet_of(const Context& context, const Node& node) {
  const Shape domain = node.domain();
  const int rank = static_cast<int>(node.shape.size());
  std::vector<int> dims = sequence(0, domain.size());
  std::erase_if(dims, [&](int dim) { return dim == rank - 1 || domain[dim] == 1; });
  sort_by_stride(dims, context.strides(node.operands[Role::element], domain.size()));
  const auto is_inner = [&](int dim) { return dim >= rank; };
  const auto within = std::find_if_not(dims.rbegin(), dims.rend(), is_inner);
  const auto outer = std::find_if(within, dims.rend(), is_inner);
  Sheet sheet{.lane_rows = Axis::of({outer.base(), within.base()}, domain),
              .within_row = Axis::of({within.base(), dims.end()}, domain)};
  if (outer == dims.rend() || context.estimate(sheet.within_row.extent()) >= long_run) {
    sheet = {};
  } else {
    dims.erase(outer.base(), dims.end());
  }
  const auto steps = std::ranges::stable_partition(dims, std::not_fn(is_inner));
  sheet.batch = Axis::of({dims.begin(), steps.begin()}, domain);
  sheet.steps = Axis::of({steps.begin(), steps.end()}, domain);
  return sheet;
}

/// One dispatch of moments.glsl.
struct MomentsPass {
  const Context& context;
  Expr batches;
  Expr quads;
  Expr steps;
  int lane_quads = 1;
  int at_once = context.target.software ? 1 : 8;
  Expr parts = 1;

  int block() const { return context.group_size() / lane_quads * at_once; }
  Expr batch() const { return argument(0, batches); }
  Expr lane() const { return 4 * argument(1, quads) + component(); }
  Expr step() const { return argument(2, round_up(max(steps, 1), block())); }

  /// `moments` are the count, mean and squares at `index`, where it is `active`.
  void add(const std::array<Term, 3>& moments, const Index& index, const Expr& active, bool is_last,
           const std::function<void(Builder&)>& define_store) const {
    const Shape grid{batches, parts, ceil_div(quads, lane_quads)};
    const Index at = unflatten(argument(0, numel(grid)), grid);
    Builder shader = context.shader("moments");
    shader.constant("QUADS", lane_quads);
    shader.constant("AT_ONCE", at_once);
    shader.constant("LAST", int{is_last});
    shader.param("quad_count", quads);
    shader.param("step_count", steps);
    shader.param("part_count", parts);
    shader.param("group_count", numel(grid));
    const Expr rest = choose(less(component(), 2), at[2] * lane_quads, at[1]);
    shader.read("place_of", Term::index(choose(less(component(), 1), at[0], rest)));
    shader.read("counts", masked(moments[0], index, active));
    shader.read("means", masked(moments[1], index, active));
    shader.read("squares", masked(moments[2], index, active));
    define_store(shader);
    context.add("norm", shader.finish(context.group_size()), numel(grid));
  }
};

// Gives a tensor by batch, part, moment and lane.
TensorId add_parts(const Context& context, const Node& node, const Sheet& sheet,
                   int groups_per_unit) {
  MomentsPass pass{context, sheet.batch.extent(), sheet.quads(), sheet.step_count()};
  const auto quads = static_cast<uint64_t>(std::max<int64_t>(context.estimate(pass.quads), 1));
  pass.lane_quads = static_cast<int>(std::min<uint64_t>(std::bit_floor(quads), most_lane_quads));
  const int64_t others = context.estimate(pass.batches * ceil_div(pass.quads, pass.lane_quads));
  const int64_t wanted =
      int64_t{groups_per_unit} * context.target.compute_units / std::max<int64_t>(others, 1);
  const Expr blocks = ceil_div(pass.steps, pass.block());
  pass.parts = max(max(min(blocks, wanted), 1), ceil_div(blocks, most_blocks));

  Index index(node.domain().size());
  sheet.batch.place(pass.batch(), index);
  Expr active = 1;
  if (sheet.is_interleaved()) {
    sheet.within_row.place(pass.lane() % sheet.lanes_per_row(), index);
    active = sheet.lane_rows.place(pass.lane() / sheet.lanes_per_row(), index);
  }
  const Expr step = sheet.is_interleaved() ? pass.step() : 4 * pass.step() + component();
  active = both(active, sheet.steps.place(step, index));

  const Shape shape{pass.batches, pass.parts, 3, 4 * pass.quads};
  const TensorId parts = context.scratch(shape, Layout::dense(DType::float32, shape.size()));
  const Index place{pass.batch(), argument(2, pass.parts), argument(3, 3), pass.lane()};
  pass.add({1.0, node.operands[Role::element], 0.0}, index, active, false, [&](Builder& shader) {
    shader.write("store", parts, flatten(place, shape), Term::result(DType::float32));
  });
  return parts;
}

void add_joining(const Context& context, const Node& node, TensorId out, const Sheet& sheet,
                 TensorId parts) {
  const Shape shape = context.tensor(parts).shape;
  const Expr rows = sheet.lane_rows.extent();
  const Expr lanes = sheet.lanes_per_row();
  MomentsPass pass{context, shape[0] * rows, 1, ceil_div(shape[1] * lanes, 4)};
  pass.at_once = context.target.software ? 1 : 2;
  const Expr position = 4 * pass.step() + component();
  const Index place{pass.batch() / rows, position / lanes, 0,
                    pass.batch() % rows * lanes + position % lanes};
  const auto moment = [&](int which) {
    Index at = variables(shape);
    at[2] = which;
    return Term::load(parts, DType::float32, at);
  };

  Index index(node.shape.size());
  sheet.batch.place(pass.batch() / rows, index);
  sheet.lane_rows.place(pass.batch() % rows, index);
  index.back() = component();
  pass.add({moment(0), moment(1), moment(2)}, place, less(position, shape[1] * lanes), true,
           [&](Builder& shader) {
             shader.write("store", out, offset_in(context.tensor(out), index),
                          masked(node.body, index, less(component(), 2)));
           });
}

}  // namespace

void add_moments(const Context& context, const Node& node, TensorId out) {
  const Sheet sheet = sheet_of(context, node);
  constexpr int usual_groups = 4;
  Candidates candidates;
  for (const int groups : powers_of_two(2, 8)) {
    candidates.push_back({.name = fmt::format("moments/split{}", groups),
                          .estimate = doublings(groups, usual_groups),
                          .add = [&, groups] {
                            add_joining(context, node, out, sheet,
                                        add_parts(context, node, sheet, groups));
                          }});
  }
  add_chosen(context,
             fmt::format("moments {}x{} {}{}", context.estimate(numel(node.shape)) / 2,
                         context.estimate(numel(node.inner)),
                         format_of(context, node.operands[Role::element]),
                         sheet.is_interleaved() ? " interleaved" : ""),
             std::move(candidates));
}

}  // namespace pumice::kernels
