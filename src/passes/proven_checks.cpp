// Positions from a sort or a search are in range by construction. To check them would cost more
// than the comparison: a state may change only once every check has passed, so a check in each
// layer, as of a router's picks, would keep a cache from being written in place.
#include <algorithm>
#include <unordered_map>

#include "ir/symbolic/polynomial.hpp"
#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

bool is_wide_integer(DType dtype) { return dtype == DType::int32 || dtype == DType::int64; }

bool keeps_value(DType target, Range range) {
  const bool fits_int32 = range.min >= INT32_MIN && range.max <= INT32_MAX;
  return target == DType::int64 || (target == DType::int32 && fits_int32);
}

Range either_of(Range a, Range b) { return {std::min(a.min, b.min), std::max(a.max, b.max)}; }

/// Simplifies the terms of one node by the ranges of the integers in them.
class RangeSimplifier {
 public:
  RangeSimplifier(const std::vector<Range>& nodes, const Node& node) : nodes_(nodes) {
    if (node.kind == Kind::sort) result_ = {0, node.inner[0].range().max - 1};
    if (node.kind == Kind::search) result_ = {0, node.inner[0].range().max};
  }

  Term operator()(const Term& part) {
    const std::vector<Term>& args = part.args();
    if (args.empty() || !is_wide_integer(args[0].type())) return part;
    switch (part.op()) {
      case Op::check:
        return is_inside(of(args[0]), part.exprs()[0], part.exprs()[1]) ? args[0] : part;
      case Op::less:
        return is_dispensable(part) && is_at_most(args[1], args[0]) ? Term(false) : part;
      case Op::minimum:
      case Op::maximum:
        return extreme_of(part);
      default:
        return part;
    }
  }

  Range of(const Term& term) {
    if (const auto known = known_.find(term.hash()); known != known_.end()) return known->second;
    return known_[term.hash()] = is_wide_integer(term.type()) ? find(term) : unbounded;
  }

 private:
  static bool is_inside(Range range, const Expr& low, const Expr& high) {
    return low.range().max <= range.min && range.max < high.range().min;
  }

  // A check that is left must still be computed.
  static bool is_dispensable(const Term& term) { return !contains(term, Op::check); }

  bool is_at_most(const Term& a, const Term& b) { return of(a).max <= of(b).min; }

  Term extreme_of(const Term& part) {
    for (const int side : {0, 1}) {
      const Term& low = part.args()[side];
      const Term& high = part.args()[1 - side];
      if (!is_dispensable(part) || !is_at_most(low, high)) continue;
      return cast(part.op() == Op::minimum ? low : high, part.type());
    }
    return part;
  }

  Range find(const Term& term) {
    const auto arg = [&](size_t i) { return of(term.args()[i]); };
    switch (term.op()) {
      case Op::constant:
        return {term.integer(), term.integer()};
      case Op::load:
        return nodes_[term.node()];
      case Op::result:
        return result_;
      case Op::cast:
        return keeps_value(term.target(), arg(0)) ? arg(0) : unbounded;
      case Op::guard:
        return either_of(arg(0), arg(1));
      case Op::select:
        return either_of(arg(1), arg(2));
      case Op::minimum:
        return {std::min(arg(0).min, arg(1).min), std::min(arg(0).max, arg(1).max)};
      case Op::maximum:
        return {std::max(arg(0).min, arg(1).min), std::max(arg(0).max, arg(1).max)};
      default:
        return unbounded;
    }
  }

  const std::vector<Range>& nodes_;
  Range result_;
  std::unordered_map<uint64_t, Range> known_;
};

}  // namespace

void drop_proven_checks(Graph& graph) {
  std::vector<Range> ranges;
  for (Node& node : graph.nodes) {
    RangeSimplifier simplifier(ranges, node);
    node.transform([&](const Term& term) {
      const bool may_gain = contains(term, Op::check) || contains(term, Op::less) ||
                            contains(term, Op::minimum) || contains(term, Op::maximum);
      return may_gain ? rewrite(term, std::ref(simplifier)) : term;
    });
    const bool computed = node.kind != Kind::input && node.kind != Kind::weight;
    ranges.push_back(computed && is_wide_integer(node.dtype) ? simplifier.of(node.body) : Range{});
  }
}

}  // namespace pumice::passes
