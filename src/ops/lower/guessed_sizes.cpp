#include "ops/lower/guessed_sizes.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "ir/fail.hpp"
#include "ir/symbolic/polynomial.hpp"
#include "ops/lower/lower.hpp"

// A wrong guess here cannot give a wrong result. A size left dynamic is still checked at each
// call, and one fixed by mistake is refused with the size that the model takes.
namespace pumice::ops {
namespace {

/// What replaces each symbol: itself, an earlier symbol, or, if `fixed`, its recorded value.
using Substitutions = std::vector<int>;
constexpr int fixed = -1;

Expr expr_of(const std::vector<Symbol>& symbols, int id) {
  return Expr::symbol(id, symbols[id].name, symbols[id].range);
}

/// Integer inputs have symbols too, but those are no guesses.
std::set<int> size_symbols(const aten::Graph& graph) {
  std::set<int> ids;
  for (const aten::Input& input : graph.inputs) {
    for (const Expr& size : input.port.shape) {
      if (const Atom* atom = as_atom(size)) ids.insert(atom->id);
    }
  }
  return ids;
}

Substitutions no_substitutions(const aten::Graph& graph) {
  Substitutions substitutions(graph.symbols.size());
  std::iota(substitutions.begin(), substitutions.end(), 0);
  return substitutions;
}

aten::Graph substituted(aten::Graph graph, const Substitutions& substitutions) {
  std::vector<Symbol> kept;
  std::vector<Expr> exprs;
  for (int id = 0; id < std::ssize(substitutions); ++id) {
    Symbol symbol = graph.symbols[id];
    if (substitutions[id] != id) {
      exprs.push_back(substitutions[id] == fixed ? Expr(symbol.typical) : exprs[substitutions[id]]);
      continue;
    }
    symbol.name = fmt::format("s{}", kept.size());
    kept.push_back(std::move(symbol));
    exprs.push_back(expr_of(kept, static_cast<int>(kept.size()) - 1));
  }
  const auto replace = [&](Expr& expr) {
    expr = replace_leaves(expr, [&](const Atom& atom) { return exprs[atom.id]; });
  };
  for (aten::Input& input : graph.inputs) {
    std::ranges::for_each(input.port.shape, replace);
    if (input.port.value) replace(*input.port.value);
  }
  graph.symbols = std::move(kept);
  return graph;
}

std::optional<Graph> try_lower(const aten::Graph& source) {
  try {
    return lower(source);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Starts with every size constant, and makes each in turn dynamic if the graph still lowers.
Substitutions fix_what_must_be_constant(const aten::Graph& graph) {
  const std::set<int> sizes = size_symbols(graph);
  Substitutions substitutions = no_substitutions(graph);
  for (const int id : sizes) substitutions[id] = fixed;
  lower(substituted(
      graph, substitutions));  // What fails even so is the model's own fault, and is reported.
  for (const int id : sizes) {
    substitutions[id] = id;
    if (!try_lower(substituted(graph, substitutions))) substitutions[id] = fixed;
  }
  return substitutions;
}

/// Searches for sizes that meet one requirement, starting from the recorded ones, which do.
class RequirementProbe {
 public:
  RequirementProbe(const Expr& condition, const std::vector<Symbol>& symbols)
      : condition_(condition) {
    for (const Symbol& symbol : symbols) recorded_.push_back(symbol.typical);
    replace_leaves(condition, [&](const Atom& atom) {
      involved_.insert(atom.id);
      return to_expr(atom);
    });
  }

  const std::set<int>& involved() const { return involved_; }

  /// Whether the requirement is that these two be equal, judging by both ends of their range.
  bool equates(int a, int b) const {
    const int64_t bound = recorded_[a];
    if (involved_.size() != 2 || recorded_[b] != bound) return false;
    const std::set<int64_t> samples = {2, bound - 1, bound};
    std::vector<int64_t> values = recorded_;
    for (const int64_t first : samples) {
      for (const int64_t second : samples) {
        values[a] = first;
        values[b] = second;
        if ((condition_.evaluate(values) != 0) != (first == second)) return false;
      }
    }
    return true;
  }

  /// Whether no smaller value of `id` will do, even with the other sizes following it.
  bool pins(int id) const {
    constexpr int64_t most_tries = 2048;
    constexpr size_t most_symbols = 4;
    if (condition_.evaluate(recorded_) == 0) return false;
    std::vector<int> others(involved_.begin(), involved_.end());
    std::erase(others, id);
    if (others.size() >= most_symbols) return false;
    std::vector<int64_t> values = recorded_;
    for (int64_t step = 1; step < std::min(recorded_[id], most_tries); ++step) {
      for (const int64_t value : {recorded_[id] - step, step}) {
        values[id] = value;
        if (can_follow(id, others, values)) return false;
      }
    }
    return true;
  }

 private:
  /// Another size may stay, be equal, or keep its difference or its ratio.
  bool can_follow(int id, std::span<const int> others, std::vector<int64_t>& values) const {
    if (others.empty()) return condition_.evaluate(values) != 0;
    const int64_t own = std::clamp<int64_t>(recorded_[others[0]], 0, INT32_MAX);
    for (const int64_t value :
         {own, values[id], own + values[id] - recorded_[id], own * values[id] / recorded_[id]}) {
      if (value > own || (value < 1 && value != own)) continue;
      values[others[0]] = value;
      if (can_follow(id, others.subspan(1), values)) return true;
    }
    return false;
  }

  Expr condition_;
  std::vector<int64_t> recorded_;
  std::set<int> involved_;
};

Substitutions infer_from_requirements(const aten::Graph& source, const Graph& lowered) {
  const std::set<int> sizes = size_symbols(source);
  const std::vector<Symbol>& symbols = lowered.symbols;
  Substitutions substitutions = no_substitutions(source);
  for (const Requirement& requirement : lowered.requirements) {
    const RequirementProbe probe(requirement.condition, symbols);
    for (const int id : probe.involved()) {
      if (!sizes.contains(id) || substitutions[id] != id) continue;
      const int first = *probe.involved().begin();
      if (first != id && sizes.contains(first) && probe.equates(first, id)) {
        substitutions[id] = first;
      } else if (probe.pins(id)) {
        substitutions[id] = fixed;
      }
    }
  }
  return substitutions;
}

}  // namespace

aten::Graph infer_dynamic_sizes(aten::Graph graph) {
  // Each round uses what the one before has found. Real models need two or three.
  constexpr int most_rounds = 8;
  graph.sizes_are_guessed = false;
  for (int round = 0; round < most_rounds && !size_symbols(graph).empty(); ++round) {
    const std::optional<Graph> lowered = try_lower(graph);
    const Substitutions substitutions =
        lowered ? infer_from_requirements(graph, *lowered) : fix_what_must_be_constant(graph);
    if (substitutions == no_substitutions(graph)) break;
    graph = substituted(std::move(graph), substitutions);
  }
  return graph;
}

}  // namespace pumice::ops
