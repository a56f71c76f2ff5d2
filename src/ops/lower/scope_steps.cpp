// What a lowering leaves for the host to do in the course of a call.
#include <algorithm>
#include <utility>

#include "ir/symbolic/polynomial.hpp"
#include "ops/lower/scope.hpp"

namespace pumice::ops {

NodeId scalar_copy(Call& call, const Value& value) {
  const Term element = cast(value.at(Index(value.rank(), 0)), value.dtype());
  return call.scope().add({.dtype = compute_type(value.dtype()), .body = element});
}

int symbol_id(const Expr& symbol) { return as_atom(symbol)->id; }

Expr Scope::add_symbol(Range range, int64_t typical) {
  const auto id = static_cast<int>(graph.symbols.size());
  const std::string name = fmt::format("u{}", symbols_of_steps_.size());
  graph.symbols.push_back({name, range, std::clamp(typical, range.min, range.max)});
  symbols_of_steps_.insert(id);
  return Expr::symbol(id, name, range);
}

bool Scope::is_known_at_entry(const Requirement& requirement) const {
  if (!rounds_.empty()) return false;
  if (symbols_of_steps_.empty()) return true;
  std::set<int> symbols;
  collect_symbols(requirement.condition, symbols);
  for (const Expr& value : requirement.values) collect_symbols(value, symbols);
  return std::ranges::none_of(symbols, [&](int id) { return symbols_of_steps_.contains(id); });
}

void Scope::require(Requirement requirement) {
  if (!required_.insert(requirement.condition.hash()).second) return;
  if (is_known_at_entry(requirement)) {
    graph.requirements.push_back(std::move(requirement));
  } else {
    add_step({.kind = HostStep::Kind::require, .requirement = std::move(requirement)});
  }
}

std::vector<HostStep> Scope::nested(const std::function<void()>& lower, const Expr& round) {
  // A call may skip these steps, so what they check or count does not hold after them.
  auto known = std::pair(required_, counted_masks);
  const Source source = graph.sources.back();
  std::vector<HostStep> outer = std::exchange(graph.steps, {});
  rounds_.push_back(round);
  lower();
  rounds_.pop_back();
  begin(source);
  std::tie(required_, counted_masks) = std::move(known);
  return std::exchange(graph.steps, std::move(outer));
}

NodeId Scope::generator() {
  // Odd and unrelated, so that no two rounds of nested loops or of later calls share a key.
  constexpr auto scale = static_cast<int64_t>(0xd1342543de82ef95);
  constexpr auto step = static_cast<int64_t>(0xbf58476d1ce4e5b9);
  const Term of_call = graph.load(generator_of_call(), {});
  Term key = of_call;
  for (const Expr& round : rounds_) {
    if (round != 0) key = key * scale + Term::index(round, DType::int64) * step;
  }
  return key == of_call ? of_call.node() : add({.dtype = DType::int64, .body = key});
}

}  // namespace pumice::ops
