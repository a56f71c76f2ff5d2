#include <algorithm>

#include "ir/fail.hpp"
#include "kernels/axis.hpp"
#include "kernels/context.hpp"

namespace pumice::kernels {
namespace {

// A 7 by 7 window.
constexpr int64_t most_unrolled = 49;

// A thread's share of a run. It bounds rounding error, and lavapipe cuts much longer loops short.
constexpr int64_t most_steps = 4096;

struct Shares {
  int split = 1;
  bool innermost = false;
};

// Threads share a quad until the device is full, or a share gets too short to be worth its barrier.
Shares share_out(const Context& context, int64_t quads, int64_t length, bool contiguous) {
  const int64_t threads_to_fill = int64_t{context.target.compute_units} * 1024;
  const int most = contiguous || quads < 8 ? context.group_size() : context.group_size() / 8;
  Shares shares{.innermost = contiguous};
  while (shares.split < most && length >= shares.split * 8) {
    const bool coalesces = contiguous && shares.split < 32 && !context.target.software;
    if (!coalesces && quads * shares.split >= threads_to_fill) break;
    shares.split *= 2;
  }
  return shares;
}

const char* kernel_name(const Node& node) {
  if (node.kind == Kind::matmul) return "matmul";
  if (node.operands.has(Role::step_limit)) return "scatter";
  if (node.shape.size() < 3) return "reduce";
  if (!slides_window(node)) return "reduce";
  return loads_of(node.operands[Role::element]).size() > 1 ? "depthwise" : "pool";
}

}  // namespace

void define_fold(Builder& shader, Op fold, DType type) {
  shader.read("identity", identity_of(fold, type));
  shader.read("combine", cast(apply(fold, {Term::result(type, 0), Term::result(type, 1)}), type));
}

void add_reduce(const Context& context, const Node& node, TensorId out) {
  const Term operand = node.kind == Kind::matmul
                           ? node.operands[Role::lhs] * node.operands[Role::rhs]
                           : node.operands[Role::element];
  const Shape domain = node.domain();
  const std::vector<double> strides = context.strides(operand, domain.size());
  std::vector<int> inner = sequence(node.shape.size(), domain.size());
  sort_by_stride(inner, strides);
  const Axis run = Axis::of(inner, domain);
  const TensorPlan tensor = context.tensor(out);
  const Quad quad(tensor);

  const Expr length = run.extent();
  const int64_t quads = context.estimate(quad.count);
  const int64_t typical = std::max<int64_t>(context.estimate(length), length.constant() ? 0 : 256);
  const bool packed_is_unit = !node.shape.empty() && strides[tensor.layout.order.back()] == 1;
  const bool contiguous = !inner.empty() && strides[inner.back()] == 1 && !packed_is_unit;
  const bool unrolled =
      length.constant() && typical <= most_unrolled && (typical <= 25 || quads >= 4096);
  const bool limited = node.operands.has(Role::step_limit);
  Shares shares = unrolled ? Shares{} : share_out(context, quads, typical, contiguous);
  // Runs with a limit are mostly short, though any one of them may take every step.
  if (limited && context.target.software) {
    shares.split = static_cast<int>(
        context.shapes.bucket(ceil_div(length, 4 * most_steps), 4, context.group_size()));
  }

  const int64_t groups = (quads * shares.split + context.group_size() - 1) / context.group_size();
  const bool idles = groups < context.target.compute_units;
  if (!limited &&
      !context.shapes.holds(less_equal(length, shares.split * (idles ? 64 : most_steps)))) {
    add_in_parts(context, node, out, int64_t{shares.split} * (idles ? 8 : 64));
    return;
  }

  const DType type = operand.type();

  Index index = quad.index;
  index.resize(domain.size());
  run.place(argument(1, length), index);

  Builder shader = context.shader("reduce");
  shader.constant("SPLIT", shares.split);
  shader.constant("SPLIT_INNERMOST", int{shares.innermost});
  shader.constant("STEPS", unrolled ? typical : 0);
  shader.type("Value", type);
  shader.param("quad_count", quad.count);
  shader.param("step_count", length);
  shader.read("element", masked(operand, index, quad.active));
  shader.read("useful_steps", limited
                                  ? masked(node.operands[Role::step_limit], quad.index, quad.active)
                                  : INT32_MAX);
  define_fold(shader, node.combine, type);
  shader.write("store", out, quad.offset, masked(node.body, quad.index, quad.active));
  const int64_t operations = operand.op() == Op::mul ? 2 : 1;
  context.add(kernel_name(node), shader.finish(context.group_size()),
              ceil_div(quad.count * shares.split, context.group_size()),
              numel(domain) * operations);
}

void add_in_parts(const Context& context, const Node& node, TensorId out, int64_t chunk) {
  const Shape domain = node.domain();
  const size_t rank = node.shape.size();
  const bool product = node.kind == Kind::matmul;
  std::vector<int> inner = sequence(rank, domain.size());
  if (!product) sort_by_stride(inner, context.strides(node.operands[Role::element], domain.size()));
  const Axis run = Axis::of(inner, domain, product);
  if (!context.shapes.holds(less(run.extent(), (int64_t{1} << 31) - chunk))) {
    fail<UnsupportedError>("a reduction over {} has 2^31 elements or more", to_string(node.inner));
  }
  const Expr parts = ceil_div(run.extent(), chunk);
  const DType type = node.operands[product ? Role::lhs : Role::element].type();

  // The part is one more dimension, after the node's own.
  Node first = node;
  first.shape.push_back(parts);
  first.inner = {chunk};
  first.dtype = type;
  Index index = variables(node.shape);
  index.resize(domain.size());
  const Expr part = Expr::index(static_cast<int>(rank), parts);
  const Expr active =
      run.place(part * chunk + Expr::index(static_cast<int>(rank) + 1, chunk), index);
  for (Term& operand : first.operands) {
    operand = masked(operand, index, active, identity_of(node.combine, type));
  }
  first.body = Term::result(type);

  Layout layout = context.tensor(out).layout;
  layout.storage = Storage::buffer;
  layout.dtype = type;
  const bool few = !product && context.estimate(numel(node.shape)) < 4;
  layout.order.insert(few ? layout.order.end() : layout.order.begin(), static_cast<int>(rank));
  const TensorId partial = context.scratch(first.shape, layout);
  add_node(context, first, partial);

  Node second = node;
  second.kind = Kind::reduce;
  second.inner = {parts};
  second.operands = {{Role::element, Term::load(partial, type, variables(first.shape))}};
  add_node(context, second, out);
}

}  // namespace pumice::kernels
