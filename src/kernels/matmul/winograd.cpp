// Winograd's F(2x2, 3x3) for a 3 by 3 convolution of stride 1. Two by two results take 16 products
// in place of 36, as 16 GEMMs between transforms:
//
//   image   -> [16, tiles, channels]   -+
//                                       +-> GEMMs -> [16, tiles, filters] -> results, epilogue
//   filters -> [16, filters, channels] -+
#include <algorithm>

#include "kernels/matmul/gemm.hpp"
#include "kernels/matmul/window.hpp"

namespace pumice::kernels {
namespace {

// The transformed image and the products are each four times the size of their tensor.
constexpr int64_t most_scratch_bytes = int64_t{256} << 20;
// What halving the short sums costs the GEMMs.
constexpr double shorter_sums = 1.06;

// M, with tiles of two by two in the place of pixels.
Axis tiles_of(const Matmul& matmul, int y, int x) {
  Shape domain = matmul.node.domain();
  for (const int dim : {y, x}) domain[dim] = ceil_div(domain[dim], 2);
  return Axis::of(matmul.m.dims, domain);
}

struct Winograd {
  const Matmul& matmul;
  /// The result's dimensions that the window slides along.
  int y;
  int x;
  const Context& context = matmul.context;
  Shape domain = matmul.node.domain();
  Axis tiles = tiles_of(matmul, y, x);
  Axis channels = Axis::of({matmul.k.dims[2]}, domain, true);
  DType stored = matmul.node.half_operands ? DType::float16 : DType::float32;

  /// Of a transformed tensor.
  Shape shape(const Axis& lines, const Axis& along) const {
    return {16 * matmul.batch.extent(), lines.extent(), along.extent()};
  }
  Layout layout() const {
    Layout dense = Layout::dense(stored, 3);
    dense.narrowed = stored == DType::float16;
    return dense;
  }
  Expr largest_bytes() const {
    return int64_t(size_of(stored)) *
           max(numel(shape(tiles, channels)), numel(shape(tiles, matmul.n)));
  }

  /// What a thread of winograd.glsl takes: where that lies in the node, and in a transformed
  /// tensor.
  struct Square {
    Expr count;
    Index index;
    Expr active;
    Index transformed;
  };
  Square square_of(const Axis& lines, const Axis& along) const;
  void add_transform(int from, int to, const Expr& count, const Term& load, TensorId out,
                     const Index& at, const Term& value, const Expr& active = 1) const;
  TensorId transform_image() const;
  TensorId transform_filters() const;
  TensorId multiply(TensorId image, TensorId filters) const;
  void transform_products(TensorId products) const;
  void add() const;
};

Winograd::Square Winograd::square_of(const Axis& lines, const Axis& along) const {
  const Shape grid{matmul.batch.extent(), lines.extent(), along.extent() / 4};
  const Index at = unflatten(argument(0, numel(grid)), grid);
  const Expr place = 4 * at[2] + component();
  Index index(domain.size());
  matmul.batch.place(at[0], index);
  const Expr is_line = lines.place(at[1], index);
  const Expr active = both(is_line, along.place(place, index));
  const Expr batch = 16 * at[0] + 4 * argument(1, 4) + argument(2, 4);
  return {numel(grid), index, active, {batch, at[1], place}};
}

void Winograd::add_transform(int from, int to, const Expr& count, const Term& load, TensorId out,
                             const Index& at, const Term& value, const Expr& active) const {
  Builder shader = context.shader("winograd");
  shader.constant("FROM", from);
  shader.constant("TO", to);
  shader.param("square_count", count);
  shader.read("load", load);
  shader.write("store", out, offset_in(context.tensor(out), at), value, active);
  constexpr int threads = 128;
  context.add("conv", shader.finish(threads), ceil_div(count, threads));
}

TensorId Winograd::transform_image() const {
  Square square = square_of(tiles, channels);
  // The image depends only on the sum of a pixel and its tap, so the pixel stands for both.
  for (const auto& [dim, within_tile] : {std::pair(y, argument(1, 4)), {x, argument(2, 4)}}) {
    square.index[dim] = 2 * square.index[dim] + within_tile;
    square.active = both(square.active, less(square.index[dim], domain[dim] + 2));
  }
  const TensorId image = context.scratch(shape(tiles, channels), layout());
  add_transform(4, 4, square.count, masked(matmul.a, square.index, square.active), image,
                square.transformed, Term::result(DType::float32));
  return image;
}

TensorId Winograd::transform_filters() const {
  Square square = square_of(matmul.n, channels);
  square.index[matmul.k.dims[0]] = argument(1, 3);
  square.index[matmul.k.dims[1]] = argument(2, 3);
  const TensorId filters = context.scratch(shape(matmul.n, channels), layout());
  add_transform(3, 4, square.count, masked(matmul.b, square.index, square.active), filters,
                square.transformed, Term::result(DType::float32));
  return filters;
}

TensorId Winograd::multiply(TensorId image, TensorId filters) const {
  Node gemms{.kind = Kind::matmul, .shape = shape(tiles, matmul.n), .inner = {channels.extent()}};
  const Index i = variables(gemms.domain());
  gemms.operands = {{Role::lhs, Term::load(image, DType::float32, {i[0], i[1], i[3]})},
                    {Role::rhs, Term::load(filters, DType::float32, {i[0], i[2], i[3]})}};
  gemms.body = Term::result(DType::float32);
  gemms.half_operands = matmul.node.half_operands;
  const TensorId products = context.scratch(gemms.shape, layout());
  // The last transform magnifies the error of these sums.
  Context steps = context.for_steps();
  steps.short_sum /= 2;
  add_node(steps, gemms, products);
  return products;
}

void Winograd::transform_products(TensorId products) const {
  Square square = square_of(tiles, matmul.n);
  Expr inside = 1;
  for (const auto& [dim, within_tile] : {std::pair(y, argument(1, 2)), {x, argument(2, 2)}}) {
    square.index[dim] = 2 * square.index[dim] + within_tile;
    inside = both(inside, less(square.index[dim], domain[dim]));
  }
  add_transform(4, 2, square.count, Term::load(products, DType::float32, square.transformed),
                matmul.out, square.index, masked(matmul.node.body, square.index, square.active),
                inside);
}

void Winograd::add() const {
  std::vector<Kernel>& kernels = context.program.kernels;
  const size_t first = kernels.size();
  const TensorId image = transform_image();
  const TensorId products = multiply(image, transform_filters());
  // To the node, these tensors are operands: if one overflows, it must do without fp16.
  for (Kernel& kernel : std::span(kernels).subspan(first)) {
    for (Report& report : kernel.shader.reports) {
      if (report.kind == Report::Kind::result_overflow)
        report.kind = Report::Kind::operand_overflow;
    }
  }
  transform_products(products);
}

}  // namespace

void offer_winograd(const Matmul& matmul, const GemmSize& size, Candidates& candidates) {
  const Context& context = matmul.context;
  // The transforms magnify rounding, which in fp16 is more than `precision=fp16` allows.
  const bool may_round = context.fast || !matmul.node.half_operands;
  const auto window = Window::of(matmul);
  const auto suits = [](const Window::Direction& one) { return one.taps == 3 && one.halo() == 2; };
  if (!may_round || !window || !suits(window->y) || !suits(window->x)) return;

  const Winograd winograd{matmul, window->y.dim, window->x.dim};
  const int64_t pixels = context.estimate(matmul.m.extent());
  const int64_t tiles = context.estimate(winograd.tiles.extent());
  const GemmSize gemms{16 * size.batch, size.m * tiles / std::max<int64_t>(pixels, 1), size.n,
                       size.k / 9};
  const auto bytes = [&](int64_t lines, int64_t along) {
    return 1.25 *
           static_cast<double>(int64_t(size_of(winograd.stored)) * gemms.batch * lines * along);
  };
  const Expr fits = less_equal(winograd.largest_bytes(),
                               std::min(most_scratch_bytes, context.target.binding_bytes));
  if (fits == 0) return;
  Candidates inner = gemm_candidates(matmul, gemms);
  std::erase_if(inner, [](const Candidate& one) { return one.name.starts_with("coopmat_conv"); });
  const auto otherwise = std::ranges::min(candidates, {}, [](const Candidate& one) {
                           return std::pair(!one.by_default, one.estimate);
                         }).add;
  candidates.push_back(
      {.name = "winograd",
       .estimate = shorter_sums * best_estimate(inner) +
                   pass_nanoseconds(bytes(gemms.m, gemms.k), context.target) +
                   pass_nanoseconds(bytes(gemms.n, gemms.k), context.target) +
                   pass_nanoseconds(bytes(gemms.m, gemms.n), context.target),
       .add = [winograd, fits,
               otherwise] { winograd.context.shapes.holds(fits) ? winograd.add() : otherwise(); },
       // It turns an infinity into NaN, so only `fast` takes it unmeasured.
       .by_default = context.sums_in_fp16(matmul.node) && !context.target.software &&
                     !context.target.has(Feature::matrices)});
}

}  // namespace pumice::kernels
