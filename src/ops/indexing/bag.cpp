// Embedding bags: the sum, mean or maximum of a table's rows over each group of ids.

#include "ops/indexing/indices.hpp"

namespace pumice::ops {
namespace {

// In the order of PyTorch's numbers for them.
enum class Pooling { sum, mean, max };

Term is_less(const Term& a, const Term& b) { return apply(Op::less, Terms{a, b}); }
Term and_not(const Term& a, const Term& b) { return select(b, false, a); }

/// Which ids each bag holds. Only the GPU knows the offsets, so each bag tests every id.
struct Bags {
  Value ids;
  Value offsets;
  std::optional<Expr> padding;
  int fault = 0;

  Term holds(const Expr& bag, const Expr& place) const {
    auto offset = [&](const Expr& at) {
      return check(offsets.at({at}), 0, ids.size(0) + 1, fault);
    };
    Term here = Term::index(place);
    Term before_end = guard(less(bag + 1, offsets.size(0)), is_less(here, offset(bag + 1)), true);
    Term inside = and_not(before_end, is_less(here, offset(bag)));
    if (!padding) return inside;
    return and_not(inside, apply(Op::equal, Terms{ids.at({place}), Term::index(*padding)}));
  }
};

Value embedding_bag(Call& c) {
  c.ignore({"scale_grad_by_freq", "sparse"});
  if (c.wants(1) || c.wants(2) || c.wants(3)) {
    fail<UnsupportedError>("only its first result is computed; the others serve training");
  }
  Value table = c.tensor("weight");
  Bags bags{c.tensor("indices"), c.tensor("offsets"), {}, c.fault("an offset is out of range")};
  Call::require_rank(table, 2, 2);
  for (const Value& vector : {bags.ids, bags.offsets}) {
    Call::require_rank(vector, 1, 1);
    require_indices(vector);
  }
  c.require(less(0, table.size(0)), "the table is empty");
  if (int64_t padding = c.integer("padding_idx", -1); padding >= 0) bags.padding = padding;
  std::optional<Value> weights = c.optional_tensor("per_sample_weights");
  if (weights) weights = expand(c, *weights, bags.ids.shape());
  auto pooling = static_cast<Pooling>(c.integer("mode", 0));
  Op combine = pooling == Pooling::max ? Op::maximum : Op::add;
  int fault = c.fault("an id is outside the table");

  Expr count = bags.offsets.size(0) - (c.flag("include_last_offset", false) ? 1 : 0);
  Value lengths = c.reduce(Op::add, {count}, DType::int32, bags.ids.shape(),
                           [&](const Index& bag, const Index& place) {
                             return cast(bags.holds(bag[0], place[0]), DType::int32);
                           });
  return c.reduce(
      combine, {count, table.size(1)}, table.dtype(), bags.ids.shape(),
      [&](const Index& index, const Index& place) {
        Expr row = checked_position(bags.ids.at(place), table.size(0), fault, false);
        Term value = checked_element(table, {row, index[1]});
        return select(bags.holds(index[0], place[0]), weights ? value * weights->at(place) : value,
                      identity_of(combine, value.type()));
      },
      [&](const Term& pooled, const Index& index) {
        if (pooling == Pooling::sum) return pooled;
        Term length = lengths.at({index[0]});
        return select(is_less(0, length), pooling == Pooling::mean ? pooled / length : pooled, 0.0);
      });
}

}  // namespace

void add_bag(Table& table) {
  table.add(
      "aten.embedding_bag.default|padding_idx aten._embedding_bag aten._embedding_bag_forward_only",
      embedding_bag);
}

}  // namespace pumice::ops
