// Joining tensors.

#include <bit>
#include <span>

#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

/// A balanced tree of two-input nodes. No node needs more bindings than any device has, and fusion
/// merges as many of them as this device allows. It splits at powers of two, so that the subtrees
/// of a long one are alike.
Value join(Call& c, std::span<const Value> parts, Shape shape, int dim) {
  if (parts.size() == 1)
    return remap(c, parts[0], replaced(shape, dim, parts[0].size(dim)),
                 [](const Index& index) { return index; });
  auto half = [&](std::span<const Value> some) {
    return some.size() == 1 ? some[0] : c.store(join(c, some, shape, dim));
  };
  const size_t split = std::bit_floor(parts.size() - 1);
  Value first = half(parts.first(split));
  Value second = half(parts.subspan(split));
  Expr seam = first.size(dim);
  shape[dim] = seam + second.size(dim);
  return c.generate(shape, first.dtype(), [&](const Index& index) {
    return guard(less(index[dim], seam), first.at(index),
                 second.at(replaced(index, dim, index[dim] - seam)));
  });
}

/// The sizes that the parts share, constant where any of them has it so.
Shape common_shape(Call& c, const Values& parts, int dim) {
  Shape shape = parts[0].shape();
  for (const Value& part : parts) {
    Call::require_rank(part, parts[0].rank(), parts[0].rank());
    for (int d = 0; d < part.rank(); ++d) {
      if (d == dim) continue;
      c.require(equal(shape[d], part.size(d)), "sizes {} and {} differ in dimension {}",
                {shape[d], part.size(d), d});
      if (part.size(d).constant()) shape[d] = part.size(d);
    }
  }
  return shape;
}

Values tensors_to_join(Call& c) {
  Values parts = c.tensors("tensors");
  if (parts.empty()) fail<FormatError>("there is nothing to join");
  return parts;
}

Value cat(Call& c, const Values& tensors, int64_t dim) {
  DType dtype = result_type(tensors);
  Values parts;
  for (const Value& x : tensors) {
    // PyTorch lets an empty vector stand beside tensors of any rank.
    if (x.shape() != Shape{0}) parts.push_back(x.to(dtype));
  }
  if (parts.empty()) return tensors[0].to(dtype);
  return concatenate(c, parts, Call::wrap_dim(dim, parts[0].rank()));
}

/// torch.atleast_1d, 2d and 3d.
Shape at_least(Shape shape, size_t rank) {
  while (shape.size() < std::min<size_t>(rank, 2)) shape = inserted(shape, 0, 1);
  if (shape.size() < rank) shape.emplace_back(1);
  return shape;
}

Values at_least(Values tensors, size_t rank) {
  for (Value& x : tensors) x = reshape(x, at_least(x.shape(), rank));
  return tensors;
}

Value block_diagonal(Call& c) {
  Values blocks = at_least(tensors_to_join(c), 2);
  Expr width = 0;
  for (const Value& block : blocks) {
    Call::require_rank(block, 2, 2);
    width = width + block.size(1);
  }
  Values bands;
  Expr column = 0;
  for (const Value& block : blocks) {
    Value zeros = c.full({block.size(0), width}, block.dtype(), 0);
    bands.push_back(write(slice_view(zeros.shape(), 1, column, block.size(1)), zeros, block));
    column = column + block.size(1);
  }
  return concatenate(c, bands, 0);
}

}  // namespace

Value concatenate(Call& call, const Values& parts, int dim) {
  if (parts.empty()) fail<FormatError>("there is nothing to join");
  Shape shape = common_shape(call, parts, dim);
  DType dtype = result_type(parts);
  Values filled;
  for (const Value& part : parts) {
    if (part.size(dim) != 0) filled.push_back(part.to(dtype));
  }
  return filled.empty() ? parts[0].to(dtype) : join(call, filled, shape, dim);
}

Value stack(Call& call, const Values& parts, int dim) {
  Values slices;
  for (const Value& part : parts) {
    Call::require_rank(part, parts[0].rank(), parts[0].rank());
    slices.push_back(read(unsqueeze_view(part.shape(), dim), part));
  }
  return concatenate(call, slices, dim);
}

void add_concat(Table& table) {
  table.add("aten.cat aten.concat aten.concatenate",
            [](Call& c) { return cat(c, tensors_to_join(c), c.integer("dim", 0)); });
  table.add("aten.stack", [](Call& c) {
    Values parts = tensors_to_join(c);
    return stack(c, parts, c.dim("dim", parts[0].rank() + 1, 0));
  });
  table.add("aten.hstack", [](Call& c) {
    Values parts = at_least(tensors_to_join(c), 1);
    return cat(c, parts, parts[0].rank() == 1 ? 0 : 1);
  });
  table.add("aten.vstack aten.row_stack",
            [](Call& c) { return cat(c, at_least(tensors_to_join(c), 2), 0); });
  table.add("aten.dstack", [](Call& c) { return cat(c, at_least(tensors_to_join(c), 3), 2); });
  table.add("aten.column_stack", [](Call& c) {
    Values parts = tensors_to_join(c);
    for (Value& x : parts) {
      if (x.rank() < 2) x = reshape(x, {numel(x.shape()), 1});
    }
    return cat(c, parts, 1);
  });
  table.add("aten.block_diag", block_diagonal);
  for (size_t rank = 1; rank <= 3; ++rank) {
    table.add_view(fmt::format("aten.atleast_{}d", rank), [rank](Call& c) {
      Shape shape = c.tensor("self").shape();
      return reshape_view(shape, at_least(shape, rank));
    });
    table.add_view(fmt::format("aten.atleast_{}d.Sequence", rank), [rank](Call& c) {
      std::vector<View> views;
      for (const Value& x : c.tensors("tensors")) {
        views.push_back(reshape_view(x.shape(), at_least(x.shape(), rank)));
      }
      return views;
    });
  }
}

}  // namespace pumice::ops
