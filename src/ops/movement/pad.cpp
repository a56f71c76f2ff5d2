// Padding. A negative amount crops.

#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

struct Margin {
  int dim = 0;
  Expr size;
  Expr before;
  Expr after;

  Expr padded_size() const { return size + before + after; }
};

/// PyTorch lists pairs of amounts from the last dimension backwards.
std::vector<Margin> margins_of(const Value& x, const Shape& amounts) {
  int pairs = static_cast<int>(amounts.size() / 2);
  if (amounts.size() % 2 != 0 || pairs > x.rank()) {
    fail<FormatError>("{} amounts cannot pad a tensor of rank {}", amounts.size(), x.rank());
  }
  std::vector<Margin> margins;
  for (size_t i = 0; i < amounts.size(); i += 2) {
    int dim = x.rank() - 1 - static_cast<int>(i / 2);
    if (amounts[i] != 0 || amounts[i + 1] != 0) {
      margins.push_back({dim, x.size(dim), amounts[i], amounts[i + 1]});
    }
  }
  return margins;
}

Shape padded_shape(Shape shape, const std::vector<Margin>& margins) {
  for (const Margin& margin : margins) shape[margin.dim] = margin.padded_size();
  return shape;
}

Value pad_constant(Call& c) {
  Value x = c.tensor("self");
  std::vector<Margin> margins = margins_of(x, c.exprs("pad"));
  Term fill = c.tensor("value", 0).to(x.dtype()).at({});
  return c.generate(padded_shape(x.shape(), margins), x.dtype(), [&](Index index) {
    Expr inside = 1;
    for (const Margin& margin : margins) {
      index[margin.dim] = index[margin.dim] - margin.before;
      inside = both(inside, within(index[margin.dim], margin.size));
    }
    return guard(inside, x.at(index), fill);
  });
}

// Each mode requires what it needs of a margin, and gives the source of a padded coordinate.
using Mode = Expr (*)(Call&, const Margin&, const Expr&);

Expr reflect(Call& c, const Margin& margin, const Expr& coordinate) {
  Expr most = max(margin.before, margin.after);
  c.require(less(max(most, 0), margin.size), "cannot reflect {} elements of {}",
            {most, margin.size});
  Expr position = coordinate - margin.before;
  position = max(position, -position);
  return min(position, (margin.size - 1) * 2 - position);
}

Expr replicate(Call& c, const Margin& margin, const Expr& coordinate) {
  c.require(less(0, margin.size), "dimension {} has no element to replicate", {margin.dim});
  return clamp(coordinate - margin.before, 0, margin.size - 1);
}

/// Unlike the other modes, this one crops first and wraps around what is left.
Expr wrap(Call& c, const Margin& margin, const Expr& coordinate) {
  Expr first = max(-margin.before, 0);
  Expr kept = margin.size - first - max(-margin.after, 0);
  Expr most = max(margin.before, margin.after);
  c.require(less_equal(max(most, 0), kept), "cannot wrap {} elements around {}", {most, kept});
  return first + (coordinate + kept - max(margin.before, 0)) % kept;
}

Value pad_from_itself(Call& c, Call::Name amounts, Mode mode) {
  Value x = c.tensor("self");
  std::vector<Margin> margins = margins_of(x, c.exprs(amounts));
  return remap(c, x, padded_shape(x.shape(), margins), [&](Index index) {
    for (const Margin& margin : margins) index[margin.dim] = mode(c, margin, index[margin.dim]);
    return index;
  });
}

Value pad(Call& c) {
  std::string mode = c.text("mode", "constant");
  if (mode == "constant") return pad_constant(c);
  c.ignore({"value"});
  if (mode == "reflect") return pad_from_itself(c, "pad", reflect);
  if (mode == "replicate") return pad_from_itself(c, "pad", replicate);
  if (mode == "circular") return pad_from_itself(c, "pad", wrap);
  fail<FormatError>("there is no padding mode '{}'", mode);
}

}  // namespace

void add_pad(Table& table) {
  table.add("aten.pad", pad);
  table.add("aten.constant_pad_nd", pad_constant);
  table.add("aten.reflection_pad1d aten.reflection_pad2d aten.reflection_pad3d",
            [](Call& c) { return pad_from_itself(c, "padding", reflect); });
  table.add("aten.replication_pad1d aten.replication_pad2d aten.replication_pad3d",
            [](Call& c) { return pad_from_itself(c, "padding", replicate); });
  table.add("aten._pad_circular", [](Call& c) { return pad_from_itself(c, "pad", wrap); });
}

}  // namespace pumice::ops
