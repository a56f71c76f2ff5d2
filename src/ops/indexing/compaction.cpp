#include "ops/indexing/compaction.hpp"

#include <algorithm>

#include "ir/hash.hpp"
#include "ops/lower/scope.hpp"
#include "ops/reduce/order.hpp"

namespace pumice::ops {

Expr read_size(Call& call, const Value& size, const Expr& most) {
  // Kernels for one or two elements would be the wrong ones to build at load.
  constexpr int64_t usual_size = 64;
  const int64_t typical = std::min(most.evaluate(call.scope().typical_values()), usual_size);
  return call.read_back(size, {0, std::max<int64_t>(most.range().max, 0)}, typical);
}

Compaction Compaction::padded(Call& call, const Value& mask, const Expr& count) {
  const Value flags = reshape(mask.to(DType::boolean), {numel(mask.shape())});
  return {call.store(scan(call, Op::add, flags.to(DType::int32), 0)), count};
}

Compaction Compaction::of(Call& call, const Value& mask) {
  Scope& scope = call.scope();
  const Expr size = numel(mask.shape());
  uint64_t key = mask.term().hash();
  for (const Expr& extent : mask.shape()) key = hash_combine(key, extent.hash());
  if (!scope.counted_masks.contains(key)) {
    const Value running = padded(call, mask, 0).running_count;
    const auto last = [&](const Index&) { return guard(less(0, size), running.at({size - 1}), 0); };
    const Expr count = size == 0 ? 0 : read_size(call, call.generate({}, DType::int32, last), size);
    scope.counted_masks[key] = {node_of(call, running), count};
  }
  const auto& [running, count] = scope.counted_masks.at(key);
  return {{&call, {size}, DType::int32, scope.graph.load(running, variables({size}))}, count};
}

Value Compaction::positions(Call& call) const {
  return partition_point(call, {count}, running_count.size(0), [&](const Index& i, const Expr& k) {
    return apply(Op::less_equal, Terms{running_count.at({k}), Term::index(i[0])});
  });
}

Values Compaction::coordinates(Call& call, const Shape& shape) const {
  const Value places = positions(call);
  Values vectors;
  for (size_t d = 0; d < shape.size(); ++d) {
    vectors.push_back(call.generate({count}, DType::int64, [&](const Index& i) {
      if (numel(shape) == 0) return Term(int64_t{0});
      const Expr coordinate = unflatten(Expr::data(places.at(i), numel(shape)), shape)[d];
      return cast(Term::index(coordinate), DType::int64);
    }));
  }
  return vectors;
}

}  // namespace pumice::ops
