#include <algorithm>
#include <bit>

#include "kernels/axis.hpp"
#include "kernels/candidates.hpp"

namespace pumice::kernels {
namespace {

constexpr int point_bytes = 8;

std::vector<int> stages_of(int length) {
  std::vector<int> radices;
  for (const int radix : {8, 4, 2, 3, 5, 7}) {
    // Two stages of 4 have fewer twiddles than one of 8 and one of 2.
    const auto leaves_a_2 = [&] { return radix == 8 && length % 16 == 0 && length % 32 != 0; };
    for (; length % radix == 0 && !leaves_a_2(); length /= radix) radices.push_back(radix);
  }
  return radices;
}

void add_transforms(const Context& context, const Node& node, TensorId out, int team, int threads) {
  const TensorPlan tensor = context.tensor(out);
  const int axis = node.axes[0];
  const auto length = static_cast<int>(node.shape[axis].offset() / 2);
  const std::vector<int> stages = stages_of(length);
  int digits = 0;
  for (size_t stage = 0; stage < stages.size(); ++stage) digits |= stages[stage] << (4 * stage);
  const Axis rows =
      Axis::of({tensor.layout.order.begin(), tensor.layout.order.end() - 1}, node.shape);

  Builder shader = context.shader("fourier");
  shader.constant("LENGTH", length);
  shader.constant("RADICES", digits);
  shader.constant("SIGN", node.exponent_sign);
  shader.constant("TEAM", team);
  shader.param("row_count", rows.extent());
  Index index(node.shape.size());
  rows.place(argument(0, rows.extent()), index);
  index[axis] = 4 * argument(1, (length + 1) / 2) + component();
  const Expr active = less(index[axis], node.shape[axis]);
  shader.read("load", masked(node.operands[Role::element], index, active));
  shader.write("store", out, offset_in(tensor, index), masked(node.body, index, active));
  context.add("fft", shader.finish(threads), ceil_div(rows.extent() * team, threads),
              5 * std::bit_width(unsigned(length)) * length * rows.extent());
}

}  // namespace

void add_fourier(const Context& context, const Node& node, TensorId out) {
  const auto length = static_cast<int>(node.shape[node.axes[0]].offset() / 2);
  // A butterfly of the largest radix for each thread.
  const int usual = std::min(int(std::bit_ceil(unsigned(length + 7) / 8)), context.group_size());
  Candidates candidates;
  for (const int team : powers_of_two(std::max(1, usual / 2), usual)) {
    const int threads = std::max(team, 128);
    const int points = (threads / team * (length + length % 2) + 15) / 16 * 16;
    if (points * point_bytes > context.target.shared_bytes) continue;
    candidates.push_back(
        {.name = fmt::format("fourier/team{}", team),
         .estimate = doublings(team, usual),
         .add = [&, team, threads] { add_transforms(context, node, out, team, threads); }});
  }
  add_chosen(
      context,
      fmt::format("fft {}x{} {}>{}", context.estimate(numel(node.shape)) / (2 * length), length,
                  format_of(context, node.operands[Role::element]), format_of(context, out)),
      std::move(candidates));
}

}  // namespace pumice::kernels
