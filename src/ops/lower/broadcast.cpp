#include <algorithm>
#include <set>

#include "ir/hash.hpp"
#include "ir/symbolic/polynomial.hpp"
#include "ops/lower/scope.hpp"

// Broadcasting, where a dynamic size may be 1 in only some calls.
namespace pumice::ops {
namespace {

/// Slices, strides and poolings cut a size down to 1 only while it is small.
constexpr int64_t largest_small_size = 64;

std::set<int> symbols_in(const Expr& size) {
  std::set<int> ids;
  replace_leaves(size, [&](const Atom& atom) {
    ids.insert(atom.id);
    return to_expr(atom);
  });
  return ids;
}

/// As the length of a slice is, which ends where the tensor does.
bool is_cut_short(const Expr& size) {
  return std::ranges::any_of(size.monomials(), [](const Monomial& monomial) {
    return std::ranges::any_of(monomial.factors, [](const auto& atom) {
      return atom->kind == Atom::Kind::min || std::ranges::any_of(atom->args, is_cut_short);
    });
  });
}

/// Looks for a call in which `size` is 1 and `other` is not. It tries small values for each symbol
/// of `size` alone, and for all the symbols at once.
bool find_stretching_call(const Scope& scope, const Expr& size, const Expr& other) {
  const std::set<int> own = symbols_in(size);
  std::set<int> all = symbols_in(other);
  // Otherwise the export has equated two independent sizes, and each call must keep them equal.
  const bool related = std::ranges::any_of(own, [&](int id) { return all.contains(id); });
  if (!related && !is_cut_short(size)) return false;

  all.insert(own.begin(), own.end());
  std::vector<std::set<int>> groups = {all};
  for (const int id : own) groups.push_back({id});
  for (const std::set<int>& group : groups) {
    std::vector<int64_t> values = scope.typical_values();
    const auto met = [&](const Requirement& requirement) {
      return requirement.origin_unknown || requirement.condition.evaluate(values) != 0;
    };
    for (int64_t small = 0; small <= largest_small_size; ++small) {
      for (const int id : group) {
        const Range range = scope.graph.symbols[id].range;
        values[id] = std::clamp(small, range.min, range.max);
      }
      if (size.evaluate(values) != 1 || other.evaluate(values) == 1) continue;
      if (std::ranges::all_of(scope.graph.requirements, met)) return true;
    }
  }
  return false;
}

/// Whether to let `size` stretch to `other` in the calls where it is 1. That costs arithmetic at
/// each load, and most sizes that look different are equal, so it takes a call that needs it.
/// Should the search miss one, that call is refused.
bool may_stretch(Call& call, const Expr& size, const Expr& other) {
  if (size == other || other == 1 || size.range().min > 1) return false;
  if (size.range().max <= 1) return size != 0;
  const auto [known, is_new] =
      call.scope().stretches.try_emplace(hash_combine(size.hash(), other.hash()));
  if (is_new) known->second = find_stretching_call(call.scope(), size, other);
  return known->second;
}

Expr broadcast_sizes(Call& call, const Expr& a, const Expr& b) {
  if (a == 1 || a == b) return b;
  if (b == 1) return a;
  const bool a_stretches = may_stretch(call, a, b);
  const bool b_stretches = may_stretch(call, b, a);
  const Expr stretched = either(a_stretches ? equal(a, 1) : 0, b_stretches ? equal(b, 1) : 0);
  call.require(either(stretched, equal(a, b)), "sizes {} and {} do not broadcast", {a, b});
  if (a_stretches && b_stretches) {
    const bool both_tiny = a.range().max <= 1 && b.range().max <= 1;
    return both_tiny ? min(a, b) : max(a, b) * less(0, min(a, b));
  }
  return a_stretches || (!b_stretches && b.constant()) ? b : a;
}

}  // namespace

Shape broadcast_shapes(Call& call, const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(call, b, a);
  Shape shape = a;
  const size_t lead = a.size() - b.size();
  for (size_t d = 0; d < b.size(); ++d) shape[lead + d] = broadcast_sizes(call, a[lead + d], b[d]);
  return shape;
}

Value expand(Call& call, const Value& x, const Shape& shape) {
  Call::require_rank(x, 0, static_cast<int>(shape.size()));
  const size_t lead = shape.size() - x.shape().size();
  // 1 where the coordinate carries over, and 0 where the one element is repeated.
  Shape steps(x.rank(), 1);
  for (int d = 0; d < x.rank(); ++d) {
    const Expr& size = x.size(d);
    const bool stretches = may_stretch(call, size, shape[lead + d]);
    call.require(either(stretches ? equal(size, 1) : 0, equal(size, shape[lead + d])),
                 "size {} does not broadcast to {}", {size, shape[lead + d]});
    if (stretches) steps[d] = less(1, size);
  }
  return call.generate(shape, x.dtype(), [&](const Index& index) {
    Index source;
    for (int d = 0; d < x.rank(); ++d) source.push_back(index[lead + d] * steps[d]);
    return x.at(source);
  });
}

}  // namespace pumice::ops
