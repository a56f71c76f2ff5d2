// Matmuls and convolutions: which dimensions are M, N and K, and which algorithms can take them.
#include "kernels/matmul/matmul.hpp"

#include <algorithm>
#include <numeric>

#include "ir/symbolic/polynomial.hpp"
#include "kernels/matmul/gemm.hpp"
#include "kernels/matmul/gemv.hpp"
#include "kernels/matmul/grouped_gemm.hpp"

namespace pumice::kernels {
namespace {

// lavapipe cuts very long loops short.
constexpr int64_t longest_k = 65536;

Term element(const Matmul& matmul, const Term& operand, const Axis& side, const Expr& line,
             const Expr& k) {
  Index index(matmul.node.domain().size());
  matmul.batch.place(argument(0, matmul.batch.extent()), index);
  const Expr in_side = side.place(line, index);
  const Expr in_k = matmul.k.place(k, index);
  return masked(operand, index, both(in_side, in_k));
}

// Returns whether there is such an element.
Expr place_result(const Matmul& matmul, Index& index) {
  index.resize(matmul.node.shape.size());
  matmul.batch.place(argument(0, matmul.batch.extent()), index);
  matmul.m.place(argument(1, matmul.m.extent()), index);
  return matmul.n.place(4 * argument(2, matmul.n.extent() / 4) + component(), index);
}

// Where operands may be rounded to fp16, it is up to the kernel whether dequantised weights are.
Term factor(const Node& node, const Term& operand) {
  const bool rounds = operand.op() == Op::cast && operand.target() == DType::float16;
  const bool spared = rounds && node.half_operands && contains(operand, Op::field);
  return spared ? cast(operand.args()[0], DType::float32) : operand;
}

}  // namespace

std::optional<Matmul> Matmul::of(const Context& context, const Node& node, TensorId out) {
  const std::vector<int> order = context.tensor(out).layout.order;
  Term a = factor(node, node.operands[Role::lhs]);
  Term b = factor(node, node.operands[Role::rhs]);
  if (order.empty() || (depends_on(a, order.back()) && depends_on(b, order.back()))) return {};
  if (depends_on(a, order.back())) std::swap(a, b);

  std::vector<int> batch;
  std::vector<int> m;
  std::vector<int> n;
  // A picked matrix is a batch of its own, so that a workgroup looks the pick up once.
  const uint64_t batched = a.indices() | picked_matrix(node, b).value_or(0).indices();
  for (int dim : order) {
    const bool is_packed = dim == order.back();
    const bool in_b = depends_on(b, dim) || is_packed;
    (!in_b ? m : (batched >> dim & 1) != 0 && !is_packed ? batch : n).push_back(dim);
  }
  const Shape domain = node.domain();
  return Matmul{context,
                node,
                out,
                a,
                b,
                Axis::of(batch, domain),
                Axis::of(m, domain),
                Axis::of(n, domain, true),
                Axis::of(sequence(order.size(), domain.size()), domain, true)};
}

bool Matmul::is_gemv() const {
  return context.shapes.holds(less_equal(m.extent(), 1)) &&
         context.shapes.holds(less_equal(k.extent(), longest_k));
}

bool Matmul::is_transposed(const Term& operand, const Axis& side) const {
  if (operand.op() != Op::load || side.dims.empty() || k.dims.size() != 1) return false;
  const std::vector<double> strides = context.strides(operand, node.domain().size());
  return strides[side.dims.back()] == 1 && strides[k.dims[0]] != 1;
}

Term Matmul::along_k(const Term& operand, const Axis& side, int width, int k_step) const {
  const Expr chunks = round_up(max(k.extent(), 1), k_step) / width;
  return element(*this, operand, side, argument(1, side.extent()),
                 width * argument(2, chunks) + component(width));
}

Term Matmul::along_side(const Term& operand, const Axis& side, int width, int k_step,
                        int side_step) const {
  const Expr chunks = round_up(side.extent(), side_step) / width;
  return element(*this, operand, side, width * argument(2, chunks) + component(width),
                 argument(1, round_up(max(k.extent(), 1), k_step)));
}

Term Matmul::at_result(const Term& body) const {
  Index index;
  const Expr active = place_result(*this, index);
  return masked(body, index, active);
}

void Matmul::define_epilogue(Builder& shader, const Term& body) const {
  Index index;
  place_result(*this, index);
  shader.type("Result", body.type());
  shader.read("epilogue", at_result(body));
  shader.write("store", out, offset_in(context.tensor(out), index), Term::result(body.type()));
}

Expr Matmul::define_grid(Builder& shader, int tile_m, int tile_n, const Expr& down) const {
  // N varies fastest, so that neighbouring workgroups share rows of A. Where N is long, a band of
  // rows goes along together: the workgroups that run at once then cover a square of the result,
  // which takes the least of A and B.
  const Expr across = ceil_div(n.extent(), tile_n);
  const int64_t band =
      down.constant() && across.range().min >= 32 ? std::gcd(down.offset(), 16) : 1;
  const Shape grid{batch.extent(), down / band, across, band};
  Index tile = unflatten(argument(0, numel(grid)), grid);
  tile[1] = tile[1] * band + tile[3];
  shader.param("size_m", m.extent());
  shader.param("size_n", n.extent());
  shader.param("size_k", k.extent());
  shader.param("tile_count", numel(grid));
  const Expr corner = choose(less(component(), 2), tile[1] * tile_m, tile[2] * tile_n);
  shader.read("tile_of", Term::index(choose(less(component(), 1), tile[0], corner)));
  return numel(grid);
}

void Matmul::define_overflow_check(Builder& shader, bool fp16_sums) const {
  shader.constant("FP16_SUMS", int{fp16_sums});
  shader.read("reload_a", fp16_sums ? along_k(a, m, 4, 4) : 0.0);
  shader.read("reload_b", fp16_sums ? along_k(b, n, 4, 4) : 0.0);
  shader.report("report_overflow", sum_overflow(fp16_sums));
}

const char* Matmul::kind() const {
  if (node.kind == Kind::reduce) return "reduce";
  return node.inner.size() > 1 && node.shape.size() > node.inner.size() ? "conv" : "matmul";
}

void Matmul::add(Shader shader, const Expr& groups) const {
  context.add(kind(), std::move(shader), groups, 2 * numel(node.domain()));
}

void add_matmul(const Context& context, const Node& node, TensorId out) {
  const auto matmul = Matmul::of(context, node, out);
  if (!matmul || numel(node.inner) == 0) {
    add_reduce(context, node, out);
  } else if (!context.shapes.holds(less_equal(matmul->k.extent(), longest_k))) {
    add_in_parts(context, node, out, longest_k / 8);
  } else if (!matmul->is_gemv()) {
    add_gemm(*matmul);
  } else if (groups_rows(*matmul)) {
    add_grouped_gemm(*matmul);
  } else {
    add_gemv(*matmul, nullptr, nullptr);
  }
}

}  // namespace pumice::kernels
