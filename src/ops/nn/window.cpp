#include "ops/nn/window.hpp"

namespace pumice::ops {

Shape per_dimension(Call& call, Call::Name name, int count, int least, const Shape& fallback) {
  Shape list = call.exprs(name, Shape());
  if (list.empty()) list = fallback;
  if (list.size() == 1) list = Shape(count, list[0]);
  if (std::ssize(list) != count) {
    fail<FormatError>("argument '{}' needs {} entries, not {}", name, count, list.size());
  }
  for (const Expr& entry : list) {
    call.require(both(less_equal(least, entry), less(entry, 1 << 30)),
                 fmt::format("{} cannot be {{}}", name), {entry});
  }
  return list;
}

Shape part_of(const Shape& list, size_t first, size_t last) {
  const auto part = std::span(list).first(std::min(last, list.size())).subspan(first);
  return {part.begin(), part.end()};
}

}  // namespace pumice::ops
