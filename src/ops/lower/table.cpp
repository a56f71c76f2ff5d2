#include "ops/lower/table.hpp"

#include <algorithm>
#include <stdexcept>

namespace pumice::ops {
namespace {

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (end > 0) parts.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

/// "aten.add.Tensor" is {"aten.add", "Tensor"}, and "aten.relu" is {"aten.relu", "default"}.
std::pair<std::string, std::string> split_overload(std::string_view op) {
  const size_t dot = op.rfind('.');
  if (dot == op.find('.')) return {std::string(op), "default"};
  return {std::string(op.substr(0, dot)), std::string(op.substr(dot + 1))};
}

std::string drop_end(const std::string& text, size_t count) {
  return text.substr(0, text.size() - count);
}

/// "aten.add" for "aten.add_", and "aten.__and__" for "aten.__iand__".
std::optional<std::string> functional_name(const std::string& name) {
  if (name.starts_with("aten.__i")) return "aten.__" + name.substr(8);
  if (name.ends_with('_') && !name.ends_with("__")) return drop_end(name, 1);
  return std::nullopt;
}

}  // namespace

void Table::add(std::string_view names, Operator lower, Role role) {
  entries_.push_back({std::move(lower), role});
  for (const std::string& item : split(names, ' ')) {
    const auto [name, overloads] = split_overload(item);
    for (const std::string& overload : split(overloads, '|')) {
      if (!overloads_.emplace(name + "." + overload, entries_.size() - 1).second) {
        throw std::logic_error(fmt::format("{}.{} is in the table twice", name, overload));
      }
    }
  }
}

void Table::add_complex(std::string_view names, const ComplexOperator& lower) {
  for (const std::string& name : split(names, ' ')) {
    // Other operators may share an entry, so this one gets copies of its own.
    std::map<size_t, size_t> copies;
    const std::string prefix = name + ".";
    for (auto it = overloads_.lower_bound(prefix);
         it != overloads_.end() && it->first.starts_with(prefix); ++it) {
      const auto [copy, is_new] = copies.try_emplace(it->second, entries_.size());
      if (is_new)
        entries_.push_back({entries_[it->second].lower, entries_[it->second].role, lower});
      it->second = copy->second;
    }
    if (copies.empty()) throw std::logic_error(name + " is not in the table");
  }
}

void Table::add_real_or_complex(std::string_view names, Operator lower) {
  add(names, std::move(lower));
  entries_.back().lower_complex = [](Call& call, const Operator& same) { return same(call); };
}

void Table::refuse(std::string_view names, std::string_view reason) {
  for (const std::string& name : split(names, ' ')) reasons_.emplace(name, reason);
}

const Table::Entry* Table::sole_entry(const std::string& name) const {
  const Entry* sole = nullptr;
  const std::string prefix = name + ".";
  for (auto it = overloads_.lower_bound(prefix);
       it != overloads_.end() && it->first.starts_with(prefix); ++it) {
    if (sole != nullptr && sole != &entries_[it->second]) return nullptr;
    sole = &entries_[it->second];
  }
  return sole;
}

std::optional<Table::Match> Table::find(std::string_view op) const {
  const auto [name, overload] = split_overload(op);
  const auto exact = [&](const std::string& base, const std::string& variant) -> const Entry* {
    const auto it = overloads_.find(base + "." + variant);
    return it == overloads_.end() ? nullptr : &entries_[it->second];
  };
  const bool out = overload == "out" || overload.ends_with("_out");
  const auto entry_of = [&](const std::string& base) {
    if (!out) return exact(base, overload);
    return overload == "out" ? sole_entry(base) : exact(base, drop_end(overload, 4));
  };

  if (const Entry* entry = exact(name, overload)) return Match{entry, Form::plain};
  if (const Entry* entry = entry_of(name)) return Match{entry, Form::out};
  if (name.ends_with("_copy")) {
    const Entry* entry = entry_of(drop_end(name, 5));
    // `view` has an overload for dtypes, but `view_copy.out` is the plain one.
    if (!entry && overload == "out") entry = exact(drop_end(name, 5), "default");
    if (entry && entry->role == Role::view) return Match{entry, out ? Form::out : Form::copy};
  }
  // These two are not named after their functional forms.
  if (op == "aten.normal_.default")
    return Match{exact("aten.normal_functional", "default"), Form::in_place};
  if (op == "aten.bernoulli_.float") return Match{exact("aten.bernoulli", "p"), Form::in_place};
  if (const auto functional = functional_name(name)) {
    // "pow_.Tensor" is the in-place form of "pow.Tensor_Tensor".
    for (const std::string& variant : {overload, "Tensor_" + overload}) {
      if (const Entry* entry = exact(*functional, variant)) return Match{entry, Form::in_place};
    }
  }
  return std::nullopt;
}

std::string Table::reason(std::string_view op) const {
  const std::string name = split_overload(op).first;
  for (const std::string& key : {name, functional_name(name).value_or(name)}) {
    if (const auto it = reasons_.find(key); it != reasons_.end()) return it->second;
  }
  return name.find("_backward") != std::string::npos ? "it computes a gradient" : "";
}

std::vector<std::string> Table::names() const {
  std::vector<std::string> names;
  names.reserve(overloads_.size());
  for (const auto& [name, entry] : overloads_) names.push_back(name);
  return names;
}

}  // namespace pumice::ops
