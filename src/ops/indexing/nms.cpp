// Non-maximum suppression. A box stays unless a better one that stays overlaps it. Applying that
// rule to all boxes at once, until nothing changes, settles one link of each chain of overlaps per
// round, so it takes a few rounds and not one per box (Cluster-NMS, Zheng et al., 2021).
#include <cmath>

#include "ops/control/steps.hpp"
#include "ops/indexing/compaction.hpp"
#include "ops/lower/scope.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduce/order.hpp"

namespace pumice::ops {
namespace {

Term intersection_over_union(const Value& boxes, const Expr& a, const Expr& b) {
  const auto shared = [&](int axis) {
    const Term end = apply(Op::minimum, Terms{boxes.at({a, axis + 2}), boxes.at({b, axis + 2})});
    const Term start = apply(Op::maximum, Terms{boxes.at({a, axis}), boxes.at({b, axis})});
    return apply(Op::maximum, Terms{end - start, 0.0});
  };
  const auto area = [&](const Expr& box) {
    return (boxes.at({box, 2}) - boxes.at({box, 0})) * (boxes.at({box, 3}) - boxes.at({box, 1}));
  };
  const Term intersection = shared(0) * shared(1);
  return intersection / (area(a) + area(b) - intersection);
}

/// torchvision compares a float with a double, which is to compare it with the float below that.
Term threshold_of(Call& c) {
  const Real given = c.real("iou_threshold");
  const std::optional<double> value = given.constant();
  if (!value) return Term::host_real(given);
  const auto nearest = static_cast<float>(*value);
  return double{nearest > *value ? std::nextafter(nearest, -HUGE_VALF) : nearest};
}

/// For boxes in order from the best, as int32, whether each stays.
Value surviving_boxes(Call& c, const Value& boxes, const Term& threshold) {
  const Shape all = {boxes.size(0)};
  const auto round = [&](const Expr&, const Values& before) {
    const auto suppresses = [&](const Index& box, const Index& other) {
      const Term overlap = intersection_over_union(boxes, other[0], box[0]);
      const Term overlaps = apply(Op::less, Terms{threshold, overlap});
      return guard(less(other[0], box[0]), select(overlaps, before[0].at(other), 0), 0);
    };
    const Value after =
        c.store((c.reduce(Op::maximum, all, DType::int32, all, suppresses) < 1).to(DType::int32));
    const Value changes = (after != before[0]).to(DType::int32);
    const Value changed = c.reduce(Op::add, {}, DType::int32, all,
                                   [&](const Index&, const Index& k) { return changes.at(k); });
    return Round{.carried = {after}, .goes_on = changed};
  };
  const Value has_pairs(Number::boolean(less(1, boxes.size(0))), &c);
  return while_loop(c, has_pairs, {c.full(all, DType::int32, 1)}, round).front();
}

Value nms(Call& c) {
  c.keep_digits();
  const Value boxes = c.tensor("dets").to(DType::float32);
  const Value scores = c.tensor("scores");
  const Term threshold = threshold_of(c);
  Call::require_rank(boxes, 2, 2);
  Call::require_rank(scores, 1, 1);
  const Expr count = boxes.size(0);
  c.require(equal(boxes.size(1), 4), "a box has {} coordinates, not 4", {boxes.size(1)});
  c.require(equal(scores.size(0), count), "there are {} scores for {} boxes",
            {scores.size(0), count});
  if (count == 0) return c.full({0}, DType::int64, 0);

  const Value order = sorting_order(c, remap(c, scores, {count}, std::identity()), 0, true);
  const Value sorted = c.store(remap(c, boxes, {count, 4}, [&](const Index& i) {
    return Index{Expr::data(order.at({i[0]}), count), i[1]};
  }));
  const Compaction kept = Compaction::of(c, surviving_boxes(c, sorted, threshold));
  // torchvision tells a plain export that two boxes or more stay.
  c.scope().assumptions.insert(negate(less(kept.count, 2)).hash());
  return reordered(c, order, 0, kept.positions(c)).to(DType::int64);
}

}  // namespace

void add_nms(Table& table) { table.add("torchvision.nms", nms); }

}  // namespace pumice::ops
