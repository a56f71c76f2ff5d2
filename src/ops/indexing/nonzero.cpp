// Where a tensor is not zero.
#include "ops/indexing/compaction.hpp"
#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

Value nonzero_mask(Call& c) {
  if (is_complex(c, "self")) {
    const Complex z = complex_operand(c, "self");
    return (z.real != 0) | (z.imag != 0);
  }
  const Value x = c.tensor("self");
  return x.dtype() == DType::boolean ? x : x != 0;
}

Value coordinate_rows(Call& c, const Compaction& found, const Shape& shape) {
  if (shape.empty()) return c.full({found.count, 0}, DType::int64, 0);
  return stack(c, found.coordinates(c, shape), 1);
}

Value nonzero_rows(Call& c) {
  const Value mask = nonzero_mask(c);
  return coordinate_rows(c, Compaction::of(c, mask), mask.shape());
}

Values nonzero_vectors(Call& c, const Value& mask) {
  return Compaction::of(c, mask).coordinates(c, mask.rank() == 0 ? Shape{1} : mask.shape());
}

Value nonzero_static(Call& c) {
  const Value mask = nonzero_mask(c);
  const Compaction found = Compaction::padded(c, mask, c.expr("size"));
  const Value is_found = reshape(found.positions(c) < numel(mask.shape()), {found.count, 1});
  return where(is_found, coordinate_rows(c, found, mask.shape()), c.expr("fill_value", -1));
}

}  // namespace

void add_nonzero(Table& table) {
  table.add_real_or_complex("aten.nonzero aten.argwhere", nonzero_rows);
  table.add_real_or_complex("aten.nonzero_static", nonzero_static);
  table.add_real_or_complex("aten.nonzero_numpy",
                            [](Call& c) { return nonzero_vectors(c, nonzero_mask(c)); });
  table.add("aten.where", [](Call& c) { return nonzero_vectors(c, c.tensor("condition")); });
}

}  // namespace pumice::ops
