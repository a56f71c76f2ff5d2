// Scatters, computed as gathers: each element of the result looks up the writes that go to it, in
// their order. So no atomics are needed, and results never vary between runs.
#include <algorithm>

#include "ops/elementwise/math.hpp"
#include "ops/indexing/compaction.hpp"
#include "ops/indexing/indices.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduce/order.hpp"

namespace pumice::ops {
namespace {

/// With no more writes than this, trying each is quicker than sorting them.
constexpr int64_t few_writes = 32;

/// The inverse of a scatter's indices: for each slot, the writes that go to it. A slot is a
/// position along the scattered dimension, and has the index [batch..., slot]. `destinations` is
/// int32 [batch..., writes], and holds each write's slot. Many writes are sorted by slot, so that
/// those of one slot are a segment that a bisection finds.
class WritesBySlot {
 public:
  WritesBySlot(Call& call, const Value& destinations, const Expr& slots)
      : call_(call),
        destinations_(call.store(destinations)),
        last_(destinations.rank() - 1),
        count_(destinations.size(last_)),
        slots_(replaced(destinations.shape(), last_, slots)) {
    if (count_.range().max <= few_writes) return;
    const Value order = sorting_order(call, destinations_, last_);
    const Value sorted = call.store(reordered(call, destinations_, last_, order));
    // One slot's writes end where those of the next start.
    const Value bounds = partition_point(
        call, replaced(slots_, last_, slots + 1), count_, [&](const Index& slot, const Expr& k) {
          return apply(Op::less,
                       Terms{sorted.at(replaced(slot, last_, k)), Term::index(slot[last_])});
        });
    const auto from = [&](int first) {
      return remap(call, bounds, slots_,
                   [&](const Index& slot) { return replaced(slot, last_, slot[last_] + first); });
    };
    segments_ = Segments{order, from(0), from(1)};
  }

  /// By slot, the last write that goes there, or -1.
  Value last_write() const {
    if (!segments_) {
      return call_.reduce(Op::maximum, slots_, DType::int32, {count_},
                          [&](const Index& slot, const Index& k) {
                            return select(goes_to(slot, k[0]), Term::index(k[0]), -1);
                          });
    }
    return call_.store(call_.generate(slots_, DType::int32, [&](const Index& slot) {
      const Term end = segments_->end.at(slot);
      return select(apply(Op::less, Terms{segments_->start.at(slot), end}),
                    sorted_write(slot, end - 1), -1);
    }));
  }

  /// For each index of `shape`, `value` of all the writes to its slot, combined with `op`.
  Value combine_writes(Op op, const Shape& shape, DType dtype,
                       const std::function<Index(const Index&)>& slot_of,
                       const std::function<Term(const Index&, const Expr&)>& value) const {
    const Index index = variables(shape);
    const Index slot = slot_of(index);
    const Expr step = Expr::index(static_cast<int>(shape.size()), count_);
    const Term identity = identity_of(op, compute_type(dtype));
    Node node{
        .kind = Kind::reduce, .shape = shape, .dtype = dtype, .inner = {count_}, .combine = op};
    node.body = Term::result(dtype);
    if (segments_) {
      const Term count = segments_->end.at(slot) - segments_->start.at(slot);
      const Expr write =
          Expr::data(sorted_write(slot, segments_->start.at(slot) + Term::index(step)), count_);
      node.operands = {{Role::element, select(apply(Op::less, Terms{Term::index(step), count}),
                                              value(index, write), identity)},
                       {Role::step_limit, count}};
    } else {
      node.operands = {{Role::element, select(goes_to(slot, step), value(index, step), identity)}};
    }
    return call_.add(std::move(node));
  }

  Value counts() const {
    if (segments_) return segments_->end - segments_->start;
    return combine_writes(Op::add, slots_, DType::int32, std::identity(),
                          [](auto&&...) { return Term(1); });
  }

  const Expr& count() const { return count_; }

 private:
  /// A slot's writes are those from `start` up to `end` of the sorted `order`.
  struct Segments {
    Value order;
    Value start;
    Value end;
  };

  Term goes_to(const Index& slot, const Expr& write) const {
    return apply(Op::equal,
                 Terms{destinations_.at(replaced(slot, last_, write)), Term::index(slot[last_])});
  }

  Term sorted_write(const Index& slot, const Term& position) const {
    return segments_->order.at(replaced(slot, last_, Expr::data(position, count_)));
  }

  Call& call_;
  Value destinations_;
  int last_;
  Expr count_;
  Shape slots_;
  std::optional<Segments> segments_;
};

/// How the writes to one element combine, with each other and with its old value.
struct ScatterMode {
  /// Absent where the last write wins.
  std::optional<Op> combine;
  bool mean = false;
  bool include_self = true;

  static ScatterMode named(const std::string& name, bool include_self = true) {
    static const std::map<std::string, Op> reductions{
        {"add", Op::add},  {"sum", Op::add},      {"mean", Op::add},    {"multiply", Op::mul},
        {"prod", Op::mul}, {"amax", Op::maximum}, {"amin", Op::minimum}};
    if (name.empty()) return {};
    if (!reductions.contains(name)) fail<FormatError>("there is no reduction '{}'", name);
    return {reductions.at(name), name == "mean", include_self};
  }
};

/// `x` after the writes. `slot_of` maps its indices to slots, and `value` gives what a write
/// brings.
Value apply_writes(Call& c, const Value& x, const WritesBySlot& writes, const ScatterMode& mode,
                   const std::function<Index(const Index&)>& slot_of,
                   const std::function<Term(const Index&, const Expr&)>& value) {
  if (!mode.combine) {
    const Value last = writes.last_write();
    return c.generate(x.shape(), x.dtype(), [&](const Index& index) {
      const Expr write = Expr::data(last.at(slot_of(index)) + 1, writes.count() + 1);
      return guard(less(0, write), value(index, write - 1), x.at(index));
    });
  }
  const DType type = x.dtype() == DType::boolean ? DType::int32 : compute_type(x.dtype());
  const Value combined =
      writes.combine_writes(*mode.combine, x.shape(), type, slot_of,
                            [&](const Index& i, const Expr& k) { return cast(value(i, k), type); });
  Value total =
      mode.include_self ? ops::apply(*mode.combine, Values{x.as(type), combined}) : combined;
  if (mode.include_self && !mode.mean) return total.as(x.dtype());
  const Value counts = remap(c, writes.counts(), x.shape(), slot_of);
  if (mode.mean) {
    const Value divisor = maximum(counts + int{mode.include_self}, 1).as(type);
    const Value quotient = ops::apply(Op::div, Values{total, divisor});
    // Integers round down.
    total = is_float(type) ? quotient : where(quotient * divisor > total, quotient - 1, quotient);
  }
  return where(counts > 0, total.as(x.dtype()), x);
}

Value as_vector(const Value& x) { return x.rank() == 0 ? reshape(x, {1}) : x; }

Value scatter(Call& c, const ScatterMode& mode) {
  const Value self = c.tensor("self");
  const int dim = c.dim("dim", self.rank());
  const Value x = as_vector(self);
  const Value indices = as_vector(c.tensor("index"));
  const Value source = c.has("src") ? as_vector(c.tensor("src")).to(x.dtype())
                                    : c.full(indices.shape(), x.dtype(), c.tensor("value"));
  if (numel(indices.shape()) == 0) return self;
  require_indices(indices);
  Call::require_rank(indices, x.rank(), x.rank());
  Call::require_rank(source, x.rank(), x.rank());
  for (int d = 0; d < x.rank(); ++d) {
    const Expr room = d == dim ? source.size(d) : min(source.size(d), x.size(d));
    c.require(less_equal(indices.size(d), room),
              "the indices have size {} in dimension {}, but at most {} fit",
              {indices.size(d), d, room});
  }
  c.require(less(0, x.size(dim)), "an index is out of bounds in dimension {}, which is empty",
            {dim});

  const int last = x.rank() - 1;
  const int fault = c.fault(fmt::format("an index is out of bounds in dimension {}", dim));
  auto slot_of = [&](const Index& i) { return inserted(erased(i, dim), last, i[dim]); };
  const Value destinations =
      c.generate(slot_of(indices.shape()), DType::int32, [&](const Index& i) {
        return Term::index(checked_position(indices.at(inserted(erased(i, last), dim, i[last])),
                                            x.size(dim), fault, false));
      });
  // Writes reach only the corner of `x` that the indices span.
  const Shape corner = replaced(indices.shape(), dim, x.size(dim));
  const Value written = apply_writes(
      c, remap(c, x, corner, std::identity()), WritesBySlot(c, destinations, x.size(dim)), mode,
      slot_of, [&](const Index& i, const Expr& k) { return source.at(replaced(i, dim, k)); });
  const Value result = c.generate(x.shape(), x.dtype(), [&](const Index& i) {
    Expr inside = 1;
    for (int d = 0; d < x.rank(); ++d) inside = both(inside, less(i[d], corner[d]));
    return guard(inside, written.at(i), x.at(i));
  });
  return reshape(result, self.shape());
}

Value put(Call& c, const Value& x, const std::vector<std::optional<Value>>& entries,
          const Value& given, const ScatterMode& mode) {
  const AdvancedIndex picks(c, x.shape(), entries);
  // As in PyTorch, the values may have leading dimensions of size 1 to spare.
  Shape trimmed = given.shape();
  while (trimmed.size() > picks.shape().size() && trimmed[0] == 1) trimmed = erased(trimmed, 0);
  const Value values = expand(c, reshape(given.to(x.dtype()), trimmed), picks.shape());
  if (numel(picks.shape()) == 0 || numel(x.shape()) == 0) return x;
  const Value destinations = c.generate({picks.count()}, DType::int32, [&](const Index& k) {
    return Term::index(picks.slot(picks.source(picks.target(Index(x.rank()), k[0]))));
  });
  return apply_writes(
      c, x, WritesBySlot(c, destinations, picks.slots()), mode,
      [&](const Index& i) { return Index{picks.slot(i)}; },
      [&](const Index& i, const Expr& k) { return values.at(picks.target(i, k)); });
}

/// For `x[:, mask] = given`, where the mask covers the dimensions from `dim` on: what each element
/// of `x` gets if it is picked. The host reads the mask's count only if the picks' values differ.
Value values_under_mask(Call& c, const Value& x, int dim, const Value& mask, const Value& given) {
  const auto with_picks = [&](Shape list, const Expr& pick) {
    list.erase(list.begin() + dim, list.begin() + dim + mask.rank());
    return inserted(list, dim, pick);
  };
  Shape sizes = given.shape();
  const int rank = x.rank() - mask.rank() + 1;
  while (std::ssize(sizes) > rank && sizes[0] == 1) sizes = erased(sizes, 0);
  while (std::ssize(sizes) < rank) sizes = inserted(sizes, 0, 1);
  const Value values = reshape(given.to(x.dtype()), sizes);
  if (sizes[dim] == 1) {
    return remap(c, expand(c, values, with_picks(x.shape(), 1)), x.shape(),
                 [&](const Index& i) { return with_picks(i, 0); });
  }
  const Compaction picks = Compaction::of(c, mask);
  const Value rows = expand(c, values, with_picks(x.shape(), picks.count));
  if (numel(rows.shape()) == 0) return x;
  return c.generate(x.shape(), x.dtype(), [&](const Index& i) {
    const Index place(i.begin() + dim, i.begin() + dim + mask.rank());
    const Term so_far = picks.running_count.at({flatten(place, mask.shape())});
    const Expr count = Expr::data(so_far, picks.count + 1);
    return guard(less(0, count), rows.at(with_picks(i, count - 1)), x.at(i));
  });
}

Value index_put(Call& c) {
  c.ignore({"unsafe"});
  const Value x = c.tensor("self");
  const auto entries = c.optional_tensors("indices");
  const Value given = c.tensor("values");
  const bool accumulate = c.flag("accumulate", false);
  const auto is_given = [](const auto& entry) { return entry.has_value(); };
  const auto first = std::ranges::find_if(entries, is_given);
  if (std::ranges::count_if(entries, is_given) != 1 || (*first)->dtype() != DType::boolean) {
    return put(c, x, entries, given, ScatterMode::named(accumulate ? "sum" : ""));
  }
  // A lone mask picks no element twice, so this is a `where`, and needs no sort.
  const Value& mask = **first;
  const auto dim = static_cast<int>(first - entries.begin());
  Call::require_rank(x, dim + mask.rank(), x.rank());
  for (int d = 0; d < mask.rank(); ++d) {
    c.require(equal(mask.size(d), x.size(dim + d)), "a mask of size {} cannot index size {}",
              {mask.size(d), x.size(dim + d)});
  }
  const Value values = values_under_mask(c, x, dim, mask, given);
  const Value is_picked = remap(c, mask, x.shape(), [&](const Index& i) {
    return Index(i.begin() + dim, i.begin() + dim + mask.rank());
  });
  return where(is_picked, accumulate ? x + values : values, x);
}

/// The operators that write whole slices along "dim" at the positions "index".
Value put_slices(Call& c, const Value& slices, const ScatterMode& mode) {
  const Value self = c.tensor("self");
  std::vector<std::optional<Value>> entries(c.dim("dim", self.rank()));
  entries.emplace_back(as_vector(c.tensor("index")));
  return reshape(put(c, as_vector(self), entries, slices, mode), self.shape());
}

}  // namespace

void add_scatter(Table& table) {
  table.add("aten.scatter.src|value|reduce|value_reduce",
            [](Call& c) { return scatter(c, ScatterMode::named(c.text("reduce", ""))); });
  table.add("aten.scatter_add", [](Call& c) { return scatter(c, ScatterMode::named("sum")); });
  table.add("aten.scatter_reduce.two", [](Call& c) {
    return scatter(c, ScatterMode::named(c.text("reduce"), c.flag("include_self", true)));
  });
  table.add("aten.index_put.default|hacked_twin aten._unsafe_index_put aten._index_put_impl",
            index_put);
  table.add("aten.index_copy", [](Call& c) { return put_slices(c, c.tensor("source"), {}); });
  table.add("aten.index_fill.int_Scalar|int_Tensor",
            [](Call& c) { return put_slices(c, c.tensor("value"), {}); });
  table.add("aten.index_add", [](Call& c) {
    return put_slices(c, scaled(c.tensor("source"), c.tensor("alpha", 1)),
                      ScatterMode::named("sum"));
  });
  table.add("aten.index_reduce", [](Call& c) {
    return put_slices(c, c.tensor("source"),
                      ScatterMode::named(c.text("reduce"), c.flag("include_self", true)));
  });
  table.add("aten.put", [](Call& c) {
    const Value x = c.tensor("self");
    auto flat = [](const Value& value) { return reshape(value, {numel(value.shape())}); };
    const ScatterMode mode = ScatterMode::named(c.flag("accumulate", false) ? "sum" : "");
    return reshape(put(c, flat(x), {flat(c.tensor("index"))}, flat(c.tensor("source")), mode),
                   x.shape());
  });
  table.add("aten.masked_scatter", [](Call& c) {
    const Shape shape = broadcast_shapes(c, c.tensor("self").shape(), c.tensor("mask").shape());
    const Value x = reshape(expand(c, c.tensor("self"), shape), {numel(shape)});
    const Value mask = reshape(expand(c, c.tensor("mask"), shape), x.shape());
    const Value source = reshape(c.tensor("source"), {numel(c.tensor("source").shape())});
    const Value taken = scan(c, Op::add, mask.to(DType::int32), 0);
    const int fault = c.fault("the mask selects more elements than the source has");
    const Value result = c.generate(x.shape(), x.dtype(), [&](const Index& i) {
      const Expr count = checked_position(taken.at(i), source.size(0) + 1, fault, false);
      return select(mask.at(i), guard(less(0, count), source.at({count - 1}), x.at(i)), x.at(i));
    });
    return reshape(result, shape);
  });
}

}  // namespace pumice::ops
