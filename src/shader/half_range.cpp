#include "shader/half_range.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

namespace pumice::shader {
namespace {

constexpr double any_size = std::numeric_limits<double>::max();

double largest_of(DType dtype) {
  if (dtype == DType::float16) return half_max;
  return size_of(dtype) == 1 ? 255 : any_size;
}

// The largest finite magnitude of a part, given those of its operands.
double bound_of(const Term& part, const std::vector<double>& args,
                const std::vector<TensorPlan>& tensors) {
  switch (part.op()) {
    case Op::constant:
      return std::isfinite(part.real()) ? std::fabs(part.real()) : 0;
    case Op::load:
      return largest_of(tensors[part.node()].layout.dtype);
    case Op::cast:
      return std::min(args[0], largest_of(part.target()));
    case Op::guard:
    case Op::select:
    case Op::neg:
    case Op::abs:
    case Op::minimum:
    case Op::maximum:
      return std::ranges::max(args);
    case Op::mul:
      return std::min(args[0] * args[1], any_size);
    case Op::tanh:
    case Op::sigmoid:
    case Op::sin:
    case Op::cos:
    case Op::erf:
    case Op::normal_cdf:
      return 1;
    default:
      return part.type() == DType::boolean ? 1 : any_size;
  }
}

}  // namespace

bool may_overflow_half(const Term& term, const std::vector<TensorPlan>& tensors) {
  if (term.type() != DType::float32) return false;
  std::unordered_map<uint64_t, double> bounds;
  visit(term, [&](const Term& part) {
    std::vector<double> args;
    for (const Term& arg : part.args()) args.push_back(bounds[arg.hash()]);
    bounds[part.hash()] = bound_of(part, args, tensors);
  });
  return bounds[term.hash()] > half_max;
}

}  // namespace pumice::shader
