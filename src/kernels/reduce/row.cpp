#include <algorithm>

#include "kernels/axis.hpp"
#include "kernels/candidates.hpp"

namespace pumice::kernels {
namespace {

constexpr int64_t most_kept = 8;

// The smallest team that holds the row in registers, and larger while the device has room.
int team_size(const Context& context, int64_t rows, int64_t quads) {
  const int64_t threads_to_fill = int64_t{context.target.compute_units} * 256;
  int team = 1;
  while (team < context.group_size() && team < quads &&
         (team < 8 || team * most_kept < quads || rows * team < threads_to_fill)) {
    team *= 2;
  }
  return team;
}

const char* row_kernel_name(const Node& node) {
  return node.norm == Norm::softmax || node.norm == Norm::log_softmax ? "softmax" : "norm";
}

// `line` runs along a row.
void add_rows(const Context& context, const Node& node, TensorId out, const Axis& rows,
              const Axis& line, int team) {
  const TensorPlan tensor = context.tensor(out);
  const Expr quads = ceil_div(line.extent(), 4);
  // A row far longer than the typical one gets the whole group; lavapipe cuts long loops short.
  if (!context.shapes.holds(less_equal(quads, team * 1024))) team = context.group_size();
  const int64_t per_thread = ceil_div(quads, team).range().max;
  const int64_t kept = per_thread <= (context.target.software ? 1 : most_kept) ? per_thread : 0;

  Builder shader =
      context.shader("row", context.team_needs(context.group_size(), 6 * int(kept) + 32));
  static_assert(int(Norm::log_softmax) == 1 && int(Norm::standard) == 2 && int(Norm::rms) == 3,
                "row.glsl has these numbers");
  shader.constant("NORM", static_cast<int>(node.norm));
  shader.constant("TEAM", team);
  shader.constant("KEPT", kept);
  shader.param("row_count", rows.extent());
  shader.param("quad_count", quads);

  Index index(node.shape.size());
  rows.place(argument(0, rows.extent()), index);
  const Expr reach = kept > 0 ? Expr(kept * team) : quads;
  const Expr present = line.place(4 * argument(1, reach) + component(), index);
  shader.read("load", masked(node.operands[Role::element], index, present));
  const Expr active = line.place(4 * argument(1, quads) + component(), index);
  shader.write("store", out, offset_in(tensor, index), masked(node.body, index, active));
  shader.read("counts",
              Term::index(line.place(4 * argument(0, reach) + component(), index), DType::boolean));
  shader.read("reciprocal_length", Term::host_real(Real::of(1.0) / Real::of(numel(line.sizes))));
  shader.read("epsilon", node.epsilon);

  context.add(row_kernel_name(node), shader.finish(context.group_size()),
              ceil_div(rows.extent() * team, context.group_size()), 5 * numel(node.shape));
}

}  // namespace

void add_row(const Context& context, const Node& node, TensorId out) {
  std::vector<int> along;
  std::vector<int> across;
  for (int dim : context.tensor(out).layout.order)
    (std::ranges::count(node.axes, dim) > 0 ? along : across).push_back(dim);
  const Axis line = Axis::of(along, node.shape, true);
  const Axis rows = Axis::of(across, node.shape);
  const Expr quads = ceil_div(line.extent(), 4);
  const int64_t typical_rows = context.estimate(rows.extent());
  const int64_t typical = std::max<int64_t>(context.estimate(quads), quads.constant() ? 1 : 32);

  const int usual = team_size(context, typical_rows, typical);
  Candidates candidates;
  for (const int team :
       powers_of_two(std::max(1, usual / 2), std::min(4 * usual, context.group_size()))) {
    if (team >= 2 * typical) break;
    candidates.push_back({.name = fmt::format("row/team{}", team),
                          .estimate = doublings(team, usual),
                          .add = [&, team] { add_rows(context, node, out, rows, line, team); }});
  }
  add_chosen(context,
             fmt::format("{} {}x{} {}>{}", row_kernel_name(node), typical_rows, 4 * typical,
                         format_of(context, node.operands[Role::element]), format_of(context, out)),
             std::move(candidates));
}

}  // namespace pumice::kernels
