// torch.cond, while_loop, scan and map.
#include <algorithm>
#include <span>

#include "ops/control/steps.hpp"
#include "ops/lower/liveness.hpp"
#include "ops/lower/lower_nodes.hpp"
#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

/// Every value passes through a branch or loop as a real tensor. This is what it stands for.
enum class Meaning { tensor, pairs, number, none };

struct Passed {
  Values values;
  std::vector<Meaning> meanings;

  void add(Call& c, const aten::Argument& argument) {
    Scope& scope = c.scope();
    const auto* ref = std::get_if<aten::Ref>(&argument.value);
    const auto* tensor = ref ? std::get_if<TensorRef>(&scope.slot(ref->id)) : nullptr;
    if (tensor != nullptr) {
      meanings.push_back(scope.is_complex(*tensor) ? Meaning::pairs : Meaning::tensor);
      values.push_back(scope.read(c, *tensor));
    } else if (std::holds_alternative<std::monostate>(argument.value)) {
      meanings.push_back(Meaning::none);
      values.push_back(c.full({0}, DType::float32, 0));
    } else {
      const Value number = c.to_tensor(argument, "an operand");
      meanings.push_back(Meaning::number);
      values.push_back(c.full({}, number.dtype(), number));
    }
  }
};

Passed passed_list(Call& c, Call::Name name) {
  Passed passed;
  if (!c.is_list(name)) return passed;
  for (const auto& item : std::get<aten::Argument::List>(c.argument(name).value)) {
    passed.add(c, item);
  }
  return passed;
}

Results as_results(Call& c, const Values& values, const std::vector<Meaning>& meanings) {
  Results results;
  for (size_t i = 0; i < values.size(); ++i) {
    if (meanings[i] == Meaning::pairs) {
      results.list.emplace_back(from_pairs(values[i]));
    } else if (meanings[i] == Meaning::number && c.wants(static_cast<int>(i))) {
      results.list.emplace_back(c.item(values[i]));
    } else {
      results.list.emplace_back(values[i]);
    }
  }
  return results;
}

/// Lowers one body of a call. The tensors from outside get aliases of their own in it, so that
/// nothing that it makes, such as a view read afresh, outlives a branch that is not taken.
class BodyLowering {
 public:
  /// Reads the outer tensors, so it must come before the branch or loop.
  BodyLowering(Call& c, size_t which, size_t count) : c_(c) {
    require_count("the subgraphs", c.node().bodies.size(), count);
    body_ = &c.node().bodies[which];
    for (const aten::ValueId id : outer_values(*body_)) {
      if (!std::holds_alternative<TensorRef>(c.scope().slot(id))) continue;
      outer_ids_.push_back(id);
      outer_.add(c, {aten::Ref{id}});
    }
  }

  Passed operator()(const Values& values, const std::vector<Meaning>& meanings) const {
    Scope& scope = c_.scope();
    require_count("the operands", values.size(), body_->parameters.size());
    std::vector<Scope::Slot> before;
    std::vector<std::pair<TensorRef, NodeId>> given;
    for (size_t i = 0; i < outer_ids_.size(); ++i) {
      before.push_back(scope.slot(outer_ids_[i]));
      given.push_back(bind(outer_ids_[i], outer_.values[i], outer_.meanings[i]));
    }
    for (size_t i = 0; i < values.size(); ++i) {
      given.push_back(bind(body_->parameters[i], values[i], meanings[i]));
    }

    lower_nodes(scope, as_graph(*body_, scope.source().value_count));
    Passed results;
    for (const aten::Argument& result : body_->results) results.add(c_, result);
    for (const auto& [tensor, node] : given) {
      if (node_of(c_, scope.read(c_, tensor)) == node) continue;
      fail<UnsupportedError>("it writes to a tensor from outside; return the new value instead");
    }
    for (size_t i = 0; i < outer_ids_.size(); ++i) scope.bind(outer_ids_[i], before[i]);
    return results;
  }

 private:
  std::pair<TensorRef, NodeId> bind(aten::ValueId id, const Value& value, Meaning meaning) const {
    Scope& scope = c_.scope();
    const NodeId node = node_of(c_, value);
    const TensorRef root = scope.root(node, allocation_of_input(scope.example(id), value.shape()));
    scope.bind(id, meaning == Meaning::pairs ? scope.as_complex(root) : root);
    return {root, node};
  }

  Call& c_;
  const aten::Body* body_ = nullptr;
  std::vector<aten::ValueId> outer_ids_;
  Passed outer_;
};

Results lower_cond(Call& c) {
  std::vector<Meaning> meanings;
  const auto side = [&](size_t which) {
    return [&meanings, which, lower = BodyLowering(c, which, 2)] {
      const Passed results = lower({}, {});
      if (which > 0 && meanings != results.meanings) {
        fail<FormatError>("its branches return different kinds of values");
      }
      meanings = results.meanings;
      return results.values;
    };
  };
  const auto taken = side(0);
  const auto otherwise = side(1);
  const Values results = branch(c, c.tensor("pred"), taken, otherwise);
  return as_results(c, results, meanings);
}

// The test is lowered twice, before the loop and at the end of the body. A round is then one
// segment, which computes the next values and their test together.
Results lower_while_loop(Call& c) {
  const BodyLowering test(c, 0, 2);
  const BodyLowering body(c, 1, 2);
  const Passed initial = passed_list(c, "carried");
  const auto holds_for = [&](const Values& carried) {
    const Values verdict = test(carried, initial.meanings).values;
    require_count("the results of the test", verdict.size(), 1);
    return verdict.front();
  };
  const Values results =
      while_loop(c, holds_for(initial.values), initial.values, [&](const Expr&, const Values& now) {
        const Values next = body(now, initial.meanings).values;
        return Round{.carried = next, .goes_on = holds_for(next)};
      });
  return as_results(c, results, initial.meanings);
}

Results lower_scan(Call& c) {
  const BodyLowering body(c, 0, 1);
  const Passed initial = passed_list(c, "carried");
  const Passed inputs = passed_list(c, "xs");
  if (inputs.values.empty()) fail<FormatError>("it has no tensor to run over");
  const Expr count = inputs.values.front().size(0);
  for (const Value& x : inputs.values) {
    c.require(equal(x.size(0), count), "its tensors have {} and {} rows", {count, x.size(0)});
  }
  std::vector<Meaning> meanings = initial.meanings;
  meanings.insert(meanings.end(), inputs.meanings.begin(), inputs.meanings.end());

  const auto round = [&](const Expr& at, Values given) {
    for (const Value& x : inputs.values) given.push_back(read(select_view(x.shape(), 0, at), x));
    const Passed made = body(given, meanings);
    const auto carried = std::min(std::ssize(initial.values), std::ssize(made.values));
    meanings = made.meanings;
    std::replace(meanings.begin() + carried, meanings.end(), Meaning::number, Meaning::tensor);
    return Round{.carried = {made.values.begin(), made.values.begin() + carried},
                 .rows = {made.values.begin() + carried, made.values.end()}};
  };
  const Values results = counted_loop(c, count, initial.values, round);
  return as_results(c, results, meanings);
}

}  // namespace

void add_control_flow(Table& table) {
  table.add_real_or_complex("higher_order.cond", lower_cond);
  table.add_real_or_complex("higher_order.while_loop", lower_while_loop);
  table.add_real_or_complex("higher_order.scan higher_order.map_impl", lower_scan);
}

}  // namespace pumice::ops
