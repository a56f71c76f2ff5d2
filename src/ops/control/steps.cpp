#include "ops/control/steps.hpp"

#include <algorithm>

#include "ops/lower/scope.hpp"
#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

using Steps = std::vector<HostStep>;

NodeId next_node(const Call& call) { return static_cast<NodeId>(call.scope().graph.nodes.size()); }

Value add_variable(Call& call, const Shape& shape, DType dtype) {
  return call.add({.kind = Kind::input, .shape = shape, .dtype = dtype});
}

void assign(Call& call, HostStep& step, const Value& variable, const Value& value) {
  Scope& scope = call.scope();
  NodeId node = node_of(call, value);
  // A variable shares the memory of its value, which must not be a buffer that the call then
  // updates.
  if (scope.graph.nodes[node].kind == Kind::weight) {
    node = scope.add({.shape = value.shape(), .dtype = value.dtype(), .body = value.term()});
  }
  step.assignments.push_back({variable.term().node(), node});
}

Value truth_of(Call& call, const Value& condition) {
  const Expr count = numel(condition.shape());
  call.require(equal(count, 1), "a condition has {} elements, not one", {count});
  return {&call, {}, DType::boolean, (condition != 0).at(Index(condition.rank(), 0))};
}

void set_flag(Call& call, HostStep& step, const Expr& flag, const Value& condition) {
  const Value truth = truth_of(call, condition);
  if (const auto known = call.host_value(truth)) {
    step.settings.push_back({symbol_id(flag), known->bits});
  } else {
    step.readings.push_back({symbol_id(flag), scalar_copy(call, truth)});
  }
}

void require_alike(const Value& a, const Value& b, std::string_view what) {
  if (a.dtype() == b.dtype() && a.rank() == b.rank()) return;
  fail<FormatError>("{} is both {}{} and {}{}", what, name_of(a.dtype()), to_string(a.shape()),
                    name_of(b.dtype()), to_string(b.shape()));
}

/// The size itself if both branches agree on it, and else a symbol that each of them sets.
Expr merged_size(Call& call, const Expr& a, const Expr& b, HostStep& after_a, HostStep& after_b) {
  if (a == b) return a;
  const Range range = {std::max<int64_t>(std::min(a.range().min, b.range().min), 0),
                       std::max({a.range().max, b.range().max, int64_t{0}})};
  if (range.min == range.max) return range.min;
  const Expr size = call.scope().add_symbol(range, a.evaluate(call.scope().typical_values()));
  after_a.settings.push_back({symbol_id(size), a});
  after_b.settings.push_back({symbol_id(size), b});
  return size;
}

class LoopBuilder {
 public:
  /// There are at most `most_rounds`.
  LoopBuilder(Call& call, const Value& enters, const Values& initial, int64_t most_rounds)
      : call_(call),
        round_(call.scope().add_symbol({0, std::max<int64_t>(most_rounds - 1, 1)}, 0)),
        goes_on_(call.scope().add_symbol({0, 1}, 1)) {
    HostStep start{.settings = {{symbol_id(round_), 0}}};
    for (const Value& value : initial) {
      carried_.push_back(add_variable(call, value.shape(), value.dtype()));
      assign(call, start, carried_.back(), value);
    }
    set_flag(call, start, goes_on_, enters);
    call.scope().add_step(std::move(start));
  }

  /// Returns the carried tensors and the stacks, which have `count` rows.
  Values build(const Expr& count, const LoopBody& body) {
    Scope& scope = call_.scope();
    HostStep loop{.kind = HostStep::Kind::loop, .condition = goes_on_};
    loop.first_node = next_node(call_);
    Values stacks;
    const auto lower = [&] {
      const Round round = body(round_, carried_);
      HostStep end{.settings = {{symbol_id(round_), round_ + 1}}};
      carry(end, round.carried);
      for (const Value& row : round.rows) stacks.push_back(stack_rows(end, count, row));
      set_flag(call_, end, goes_on_, round.goes_on);
      scope.add_step(std::move(end));
    };
    loop.body = scope.nested(lower, round_);
    for (const Value& stack : stacks) {
      require_fixed_rows(stack, loop.body);
      scope.add_step({.kind = HostStep::Kind::allocate, .variable = stack.term().node()});
    }
    scope.add_step(std::move(loop));
    Values results = carried_;
    results.insert(results.end(), stacks.begin(), stacks.end());
    return results;
  }

 private:
  void carry(HostStep& step, const Values& next) {
    require_count("the carried values", next.size(), carried_.size());
    for (size_t i = 0; i < next.size(); ++i) {
      const Value& variable = carried_[i];
      require_alike(variable, next[i], "a carried tensor");
      for (int d = 0; d < variable.rank(); ++d) {
        call_.require(equal(variable.size(d), next[i].size(d)),
                      "a round changes the size of a carried tensor from {} to {}",
                      {variable.size(d), next[i].size(d)});
      }
      assign(call_, step, variable, remap(call_, next[i], variable.shape(), std::identity()));
    }
  }

  Value stack_rows(HostStep& step, const Expr& count, const Value& row) {
    const Value stack = add_variable(call_, inserted(row.shape(), 0, count), row.dtype());
    if (numel(stack.shape()) == 0) return stack;
    const Value written = write(select_view(stack.shape(), 0, round_), stack, call_.store(row));
    const NodeId node =
        call_.scope().add({.shape = stack.shape(), .dtype = stack.dtype(), .body = written.term()});
    step.assignments.push_back({stack.term().node(), node, true});
    return stack;
  }

  static void require_fixed_rows(const Value& stack, const Steps& body) {
    std::set<int> symbols;
    for (const Expr& size : stack.shape()) collect_symbols(size, symbols);
    const auto is_used = [&](const auto& change) { return symbols.contains(change.symbol); };
    for_each_step(body, [&](const HostStep& step) {
      if (std::ranges::any_of(step.readings, is_used) ||
          std::ranges::any_of(step.settings, is_used)) {
        fail<UnsupportedError>("it stacks results whose size may differ from round to round");
      }
    });
  }

  Call& call_;
  Expr round_;
  Expr goes_on_;
  Values carried_;
};

}  // namespace

Values branch(Call& call, const Value& condition, const std::function<Values()>& taken,
              const std::function<Values()>& otherwise) {
  Scope& scope = call.scope();
  HostStep step{.kind = HostStep::Kind::branch};
  step.condition = call.item(truth_of(call, condition)).bits;
  step.first_node = next_node(call);
  Values a;
  Values b;
  step.body = scope.nested([&] { a = taken(); });
  step.otherwise = scope.nested([&] { b = otherwise(); });
  require_count("the results of the second branch", b.size(), a.size());

  HostStep& after_a = step.body.emplace_back();
  HostStep& after_b = step.otherwise.emplace_back();
  Values results;
  for (size_t i = 0; i < a.size(); ++i) {
    require_alike(a[i], b[i], "a result");
    Shape shape;
    for (int d = 0; d < a[i].rank(); ++d) {
      shape.push_back(merged_size(call, a[i].size(d), b[i].size(d), after_a, after_b));
    }
    results.push_back(add_variable(call, shape, a[i].dtype()));
    assign(call, after_a, results.back(), a[i]);
    assign(call, after_b, results.back(), b[i]);
  }
  scope.add_step(std::move(step));
  return results;
}

Values while_loop(Call& call, const Value& enters, const Values& initial, const LoopBody& body) {
  return LoopBuilder(call, enters, initial, Range().max).build(0, body);
}

Values counted_loop(Call& call, const Expr& count, const Values& initial, const LoopBody& body) {
  const auto is_round = [&](const Expr& round) {
    return Value(Number::boolean(less(round, count)), &call);
  };
  LoopBuilder loop(call, is_round(0), initial, count.range().max);
  return loop.build(count, [&](const Expr& round, const Values& carried) {
    Round result = body(round, carried);
    result.goes_on = is_round(round + 1);
    return result;
  });
}

}  // namespace pumice::ops
