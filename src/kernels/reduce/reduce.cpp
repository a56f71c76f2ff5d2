#include <algorithm>

#include "ir/fail.hpp"
#include "kernels/axis.hpp"
#include "kernels/candidates.hpp"

namespace pumice::kernels {
namespace {

// A 7 by 7 window.
constexpr int64_t most_unrolled = 49;

// A thread's share of a run. It bounds rounding error, and lavapipe cuts much longer loops short.
constexpr int64_t most_steps = 4096;

const char* kernel_name(const Node& node) {
  if (node.kind == Kind::matmul) return "matmul";
  if (node.operands.has(Role::step_limit)) return "scatter";
  if (node.shape.size() < 3) return "reduce";
  if (!slides_window(node)) return "reduce";
  return loads_of(node.operands[Role::element]).size() > 1 ? "depthwise" : "pool";
}

Axis run_of(const Node& node, const std::vector<double>& strides) {
  std::vector<int> inner = sequence(node.shape.size(), strides.size());
  sort_by_stride(inner, strides);
  return Axis::of(inner, node.domain());
}

// Parts of a convolution keep its window whole, if its channels divide into such parts.
std::optional<int64_t> channels_per_part(const Node& node, int64_t chunk) {
  const auto all = numel(node.inner).constant();
  if (node.inner.size() < 2 || !all || *all % chunk != 0) return std::nullopt;
  const int64_t parts = *all / chunk;
  const int64_t channels = node.inner.back().offset();
  return channels % (8 * parts) == 0 ? std::optional(channels / parts) : std::nullopt;
}

/// A reduction as one run of steps for each quad of its result. `split` threads share a run.
struct Reduction {
  const Context& context;
  const Node& node;
  TensorId out;
  Term operand = node.kind == Kind::matmul ? node.operands[Role::lhs] * node.operands[Role::rhs]
                                           : node.operands[Role::element];
  std::vector<double> strides = context.strides(operand, node.domain().size());
  Axis run = run_of(node, strides);
  Quad quad{context.tensor(out)};
  Expr length = run.extent();
  int64_t quads = context.estimate(quad.count);
  int64_t typical = std::max<int64_t>(context.estimate(length), length.constant() ? 0 : 256);
  bool unrolled = length.constant() && typical <= most_unrolled && (typical <= 25 || quads >= 4096);
  /// The node says after how many steps each run may end.
  bool limited = node.operands.has(Role::step_limit);

  /// Whether memory is contiguous along the run, and not along the result's quads.
  bool is_contiguous() const {
    const bool packed_is_unit =
        !node.shape.empty() && strides[context.tensor(out).layout.order.back()] == 1;
    return !unrolled && !run.dims.empty() && strides[run.dims.back()] == 1 && !packed_is_unit;
  }
  int most_split() const;
  int usual_split() const;
  void add(int split) const;
};

// A shorter share would not be worth its barrier.
int Reduction::most_split() const {
  const int most = is_contiguous() || quads < 8 ? context.group_size() : context.group_size() / 8;
  int split = 1;
  while (!unrolled && split < most && typical >= split * 8) split *= 2;
  return split;
}

// Threads share a run until their reads coalesce and the device is full.
int Reduction::usual_split() const {
  const int64_t threads_to_fill = int64_t{context.target.compute_units} * 1024;
  const int least = is_contiguous() && !context.target.software ? 32 : 1;
  const int most = most_split();
  int split = 1;
  while (split < most && (split < least || quads * split < threads_to_fill)) split *= 2;
  return split;
}

void Reduction::add(int split) const {
  const int threads = context.group_size();
  const bool idles = (quads * split + threads - 1) / threads < context.target.compute_units;
  if (!limited && !context.shapes.holds(less_equal(length, split * (idles ? 64 : most_steps)))) {
    add_in_parts(context, node, out, int64_t{split} * (idles ? 8 : 64));
    return;
  }
  Index index = quad.index;
  index.resize(strides.size());
  run.place(argument(1, length), index);

  Builder shader = context.shader("reduce");
  shader.constant("SPLIT", split);
  shader.constant("SPLIT_INNERMOST", int{is_contiguous()});
  shader.constant("STEPS", unrolled ? typical : 0);
  shader.type("Value", operand.type());
  shader.param("quad_count", quad.count);
  shader.param("step_count", length);
  shader.read("element", masked(operand, index, quad.active));
  shader.read("useful_steps", limited
                                  ? masked(node.operands[Role::step_limit], quad.index, quad.active)
                                  : INT32_MAX);
  define_combine(shader, node.combine, operand.type());
  shader.write("store", out, quad.offset, masked(node.body, quad.index, quad.active));
  const int64_t operations = operand.op() == Op::mul ? 2 : 1;
  context.add(kernel_name(node), shader.finish(threads), ceil_div(quad.count * split, threads),
              numel(node.domain()) * operations);
}

}  // namespace

void define_combine(Builder& shader, Op combine, DType type) {
  shader.read("identity", identity_of(combine, type));
  shader.read("combine",
              cast(apply(combine, {Term::result(type, 0), Term::result(type, 1)}), type));
}

void add_reduce(const Context& context, const Node& node, TensorId out) {
  const Reduction reduction{context, node, out};
  // Runs with a limit are mostly short, though any one of them may take every step.
  if (reduction.limited && context.target.software) {
    const Expr least = ceil_div(reduction.length, 4 * most_steps);
    return reduction.add(static_cast<int>(context.shapes.bucket(least, 4, context.group_size())));
  }
  const int usual = reduction.usual_split();
  Candidates candidates;
  for (const int split :
       powers_of_two(std::max(1, usual / 4), std::min(4 * usual, reduction.most_split()))) {
    candidates.push_back({.name = fmt::format("reduce/split{}", split),
                          .estimate = doublings(split, usual),
                          .add = [&reduction, split] { reduction.add(split); }});
  }
  add_chosen(context,
             fmt::format("{} {}x{} {}>{}{}", kernel_name(node), 4 * reduction.quads,
                         reduction.typical, format_of(context, reduction.operand),
                         format_of(context, out), reduction.is_contiguous() ? " contiguous" : ""),
             std::move(candidates));
}

Node add_partial_results(const Context& context, const Node& node, TensorId out, int64_t chunk) {
  const Shape domain = node.domain();
  const size_t rank = node.shape.size();
  const bool matmul = node.kind == Kind::matmul;
  std::vector<int> inner = sequence(rank, domain.size());
  if (!matmul) sort_by_stride(inner, context.strides(node.operands[Role::element], domain.size()));
  const Axis run = Axis::of(inner, domain, matmul);
  if (!context.shapes.holds(less(run.extent(), (int64_t{1} << 31) - chunk))) {
    fail<UnsupportedError>("a reduction over {} has 2^31 elements or more", to_string(node.inner));
  }
  const Expr parts = ceil_div(run.extent(), chunk);
  const DType type = node.operands[matmul ? Role::lhs : Role::element].type();

  // The part is one more dimension, after the node's own.
  Node first = node;
  first.shape.push_back(parts);
  first.inner = {chunk};
  first.dtype = type;
  Index index = variables(node.shape);
  index.resize(domain.size());
  const Expr part = Expr::index(static_cast<int>(rank), parts);
  Expr active = 1;
  if (const auto channels = matmul ? channels_per_part(node, chunk) : std::nullopt) {
    first.inner = node.inner;
    first.inner.back() = *channels;
    const Index inside = variables(first.inner, static_cast<int>(rank) + 1);
    std::ranges::copy(inside, index.begin() + std::ptrdiff_t(rank));
    index.back() = part * *channels + index.back();
  } else {
    active = run.place(part * chunk + Expr::index(static_cast<int>(rank) + 1, chunk), index);
  }
  for (Term& operand : first.operands) {
    operand = masked(operand, index, active, identity_of(node.combine, type));
  }
  first.body = Term::result(type);

  Layout layout = context.tensor(out).layout;
  layout.storage = Storage::buffer;
  layout.dtype = type;
  const bool few = !matmul && context.estimate(numel(node.shape)) < 4;
  layout.order.insert(few ? layout.order.end() : layout.order.begin(), static_cast<int>(rank));
  const TensorId partial = context.scratch(first.shape, layout);
  add_node(context, first, partial);

  Node second = node;
  second.kind = Kind::reduce;
  second.inner = {parts};
  second.operands = {{Role::element, Term::load(partial, type, variables(first.shape))}};
  return second;
}

void add_in_parts(const Context& context, const Node& node, TensorId out, int64_t chunk) {
  add_node(context, add_partial_results(context, node, out, chunk), out);
}

}  // namespace pumice::kernels
