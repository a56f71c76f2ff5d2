#include "kernels/matmul/window.hpp"

#include <cmath>

namespace pumice::kernels {
namespace {

constexpr int64_t widest_span = 4096;

// The window slides along `dim` if A depends only on the pixel plus a multiple of the tap.
std::optional<Window::Direction> direction_of(const Matmul& matmul, int dim, int tap) {
  const Shape domain = matmul.node.domain();
  if (!domain[tap].constant() || domain[tap].offset() > widest_span) return std::nullopt;
  const std::vector<double> strides = matmul.context.strides(matmul.a, domain.size());
  const double ratio = strides[dim] > 0 ? strides[tap] / strides[dim] : 1;
  for (const int64_t dilation : {int64_t{1}, int64_t(std::round(ratio))}) {
    Index index = variables(domain);
    index[dim] = index[dim] + dilation * index[tap];
    index[tap] = 0;
    if (dilation >= 1 && dilation <= widest_span && substitute(matmul.a, index) == matmul.a) {
      return Window::Direction{dim, tap, domain[dim], int(domain[tap].offset()), int(dilation)};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Window> Window::of(const Matmul& matmul) {
  const size_t directions = matmul.k.dims.size() - 1;
  if (directions < 1 || directions > 2 || matmul.m.dims.size() < directions) return std::nullopt;
  const Shape domain = matmul.node.domain();
  const auto pixels = matmul.m.dims.end() - std::ptrdiff_t(directions);
  const auto y = directions == 2 ? direction_of(matmul, *pixels, matmul.k.dims[0]) : Direction{};
  const auto x = direction_of(matmul, matmul.m.dims.back(), matmul.k.dims[directions - 1]);
  if (!y || !x || y->taps * x->taps == 1) return std::nullopt;
  return Window{Axis::of({matmul.m.dims.begin(), pixels}, domain), *y, *x,
                Axis::of({matmul.k.dims.back()}, domain, true)};
}

std::string Window::name(const Context& context) const {
  return fmt::format("{}x{}/{}x{} on {}x{}", y.taps, x.taps, y.dilation, x.dilation,
                     context.estimate(y.size), context.estimate(x.size));
}

}  // namespace pumice::kernels
