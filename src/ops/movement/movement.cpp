#include "ops/movement/movement.hpp"

#include "ir/fail.hpp"

namespace pumice::ops {
namespace {

// A damaged file may give an operator a tensor of any rank.
void require_place(int dim, size_t places) {
  if (dim < 0 || size_t(dim) >= places) fail<FormatError>("a tensor has too few dimensions");
}

}  // namespace

Shape replaced(Shape list, int dim, const Expr& entry) {
  require_place(dim, list.size());
  list[dim] = entry;
  return list;
}

Shape inserted(Shape list, int dim, const Expr& entry) {
  require_place(dim, list.size() + 1);
  list.insert(list.begin() + dim, entry);
  return list;
}

Shape erased(Shape list, int dim) {
  require_place(dim, list.size());
  list.erase(list.begin() + dim);
  return list;
}

View slice_view(const Shape& shape, int dim, const Expr& start, const Expr& length,
                const Expr& step) {
  return {replaced(shape, dim, length),
          [=](const Index& index) { return replaced(index, dim, start + index[dim] * step); },
          [=](const Index& index) -> View::Place {
            Expr distance = index[dim] - start;
            Expr inside = within(distance, length * step);
            if (step != 1) inside = both(inside, equal(max(distance, 0) % step, 0));
            return {inside, replaced(index, dim, distance / step)};
          }};
}

View select_view(const Shape& shape, int dim, const Expr& position) {
  return {erased(shape, dim), [=](const Index& index) { return inserted(index, dim, position); },
          [=](const Index& index) -> View::Place {
            return {equal(index[dim], position), erased(index, dim)};
          }};
}

View unsqueeze_view(const Shape& shape, int dim) {
  return {inserted(shape, dim, 1), [=](const Index& index) { return erased(index, dim); },
          [=](const Index& index) -> View::Place { return {1, inserted(index, dim, 0)}; }};
}

View permute_view(const Shape& shape, const std::vector<int>& order) {
  auto reorder = [order](const Index& list) {
    Index result;
    for (int dim : order) result.push_back(list[dim]);
    return result;
  };
  return {reorder(shape),
          [order](const Index& index) {
            Index source(order.size());
            for (size_t d = 0; d < order.size(); ++d) source[order[d]] = index[d];
            return source;
          },
          [reorder](const Index& index) -> View::Place { return {1, reorder(index)}; }};
}

Value remap(Call& call, const Value& x, const Shape& shape,
            const std::function<Index(const Index&)>& source) {
  return call.generate(shape, x.dtype(), [&](const Index& index) { return x.at(source(index)); });
}

void require_count(std::string_view name, size_t size, size_t count) {
  if (size != count) fail<FormatError>("'{}' has {} entries, but needs {}", name, size, count);
}

}  // namespace pumice::ops
