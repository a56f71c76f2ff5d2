#include "ops/lower/call.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/fail.hpp"
#include "ops/lower/liveness.hpp"
#include "ops/lower/scope.hpp"
#include "ops/lower/table.hpp"

// The arguments of a call. What it adds to the graph is in call_nodes.cpp.
namespace pumice::ops {
namespace {

using aten::Argument;

/// Where and how a result is kept, and what only training or another backend heeds.
constexpr std::array<std::string_view, 12> harmless = {
    "device",        "layout",       "pin_memory", "memory_format", "non_blocking", "requires_grad",
    "cudnn_enabled", "cudnn_enable", "benchmark",  "deterministic", "allow_tf32",   "sparse_grad"};

[[noreturn]] void wrong_kind(std::string_view name, std::string_view kind) {
  fail<FormatError>("argument '{}' is not {}", name, kind);
}

bool is_none(const Argument& argument) {
  return std::holds_alternative<std::monostate>(argument.value);
}

std::span<const Argument> items(const Argument& argument) {
  if (const auto* list = std::get_if<Argument::List>(&argument.value)) return *list;
  return {&argument, 1};
}

const TensorRef* tensor_in(const Scope& scope, const Argument* argument) {
  const auto* ref = argument ? std::get_if<aten::Ref>(&argument->value) : nullptr;
  return ref ? std::get_if<TensorRef>(&scope.slot(ref->id)) : nullptr;
}

void refuse_complex(const Scope& scope, const Argument& argument, std::string_view name) {
  if (is_complex(scope, argument)) fail<UnsupportedError>("its '{}' cannot be complex", name);
}

}  // namespace

Call::Call(Scope& scope, const aten::Node& node)
    : scope_(scope), node_(node), read_(node.arguments.size()) {}

const Argument* Call::find(Name name) {
  for (size_t i = 0; i < read_.size(); ++i) {
    if (node_.arguments[i].name != name) continue;
    read_[i] = true;
    return is_none(node_.arguments[i].argument) ? nullptr : &node_.arguments[i].argument;
  }
  return nullptr;
}

const Argument& Call::get(Name name) {
  const Argument* argument = find(name);
  if (argument == nullptr) fail<FormatError>("argument '{}' is missing", name);
  return *argument;
}

std::optional<std::string> Call::unread() const {
  for (size_t i = 0; i < read_.size(); ++i) {
    const auto& [name, argument] = node_.arguments[i];
    const auto* text = std::get_if<std::string>(&argument.value);
    if (name == "layout" && text && *text != "strided") return name;
    if (!read_[i] && !is_none(argument) && std::ranges::count(harmless, name) == 0) return name;
  }
  return std::nullopt;
}

bool Call::has(Name name) { return find(name) != nullptr; }
bool Call::is_tensor(Name name) { return tensor_in(scope_, find(name)) != nullptr; }

bool Call::is_list(Name name) {
  return has(name) && std::holds_alternative<Argument::List>(get(name).value);
}

void Call::ignore(std::initializer_list<Name> names) {
  for (const Name name : names) find(name);
}

Results Call::with_stand_ins(StandIns stand_ins, const std::function<Results(Call&)>& lower) {
  stand_ins_ = std::move(stand_ins);
  Results results = lower(*this);
  stand_ins_.clear();
  return results;
}

Value Call::to_tensor(const Argument& argument, Name name) {
  if (const auto found = stand_ins_.find(&argument); found != stand_ins_.end())
    return found->second;
  refuse_complex(scope_, argument, name);
  if (const TensorRef* tensor = tensor_in(scope_, &argument)) return scope_.read(*this, *tensor);
  return {to_number(argument, name), this};
}

Number Call::to_number(const Argument& argument, Name name) {
  refuse_complex(scope_, argument, name);
  if (const auto* value = std::get_if<bool>(&argument.value)) return Number::boolean(*value);
  if (const auto* value = std::get_if<int64_t>(&argument.value)) return Number::integer(*value);
  if (const auto* value = std::get_if<double>(&argument.value)) {
    return Number::real(Real::of(*value));
  }
  const auto* ref = std::get_if<aten::Ref>(&argument.value);
  if (ref == nullptr) wrong_kind(name, "a tensor or a number");
  const Scope::Slot& slot = scope_.slot(ref->id);
  if (const auto* number = std::get_if<Number>(&slot)) return *number;
  const auto* tensor = std::get_if<TensorRef>(&slot);
  if (tensor == nullptr) fail<FormatError>("argument '{}' is used before it is defined", name);
  return item(scope_.read(*this, *tensor));
}

Expr Call::to_expr(const Argument& argument, Name name) {
  const Number number = to_number(argument, name);
  if (number.kind == Number::Kind::real) wrong_kind(name, "an integer");
  return number.bits;
}

Value Call::tensor(Name name) { return to_tensor(get(name), name); }
Value Call::tensor(Name name, const Value& fallback) { return has(name) ? tensor(name) : fallback; }

std::optional<Value> Call::optional_tensor(Name name) {
  if (!has(name)) return std::nullopt;
  return tensor(name);
}

Values Call::tensors(Name name) {
  Values values;
  for (const Argument& item : items(get(name))) values.push_back(to_tensor(item, name));
  return values;
}

std::vector<std::optional<Value>> Call::optional_tensors(Name name) {
  std::vector<std::optional<Value>> values;
  for (const Argument& item : items(get(name))) {
    values.push_back(is_none(item) ? std::nullopt : std::optional(to_tensor(item, name)));
  }
  return values;
}

Number Call::number(Name name) { return to_number(get(name), name); }

Expr Call::expr(Name name, std::optional<Expr> fallback) {
  return fallback && !has(name) ? *fallback : to_expr(get(name), name);
}

Shape Call::exprs(Name name, std::optional<Shape> fallback) {
  if (fallback && !has(name)) return *fallback;
  Shape values;
  for (const Argument& item : items(get(name))) values.push_back(to_expr(item, name));
  return values;
}

Real Call::real(Name name, std::optional<double> fallback) {
  return fallback && !has(name) ? Real::of(*fallback) : number(name).as_real();
}

std::vector<Real> Call::reals(Name name) {
  std::vector<Real> values;
  for (const Argument& item : items(get(name))) values.push_back(to_number(item, name).as_real());
  return values;
}

int64_t Call::fixed(const Expr& size, std::string_view what) {
  if (const auto value = size.constant()) return *value;
  fail<UnsupportedError>("{} must be known at load, but is {}", what, size.to_string());
}

int64_t Call::integer(Name name, std::optional<int64_t> fallback) {
  return fallback && !has(name) ? *fallback : fixed(expr(name), name);
}

std::vector<int64_t> Call::integers(Name name, std::optional<std::vector<int64_t>> fallback) {
  if (fallback && !has(name)) return *fallback;
  std::vector<int64_t> values;
  for (const Expr& value : exprs(name)) values.push_back(fixed(value, name));
  return values;
}

double Call::constant(Name name, std::optional<double> fallback) {
  if (const auto value = real(name, fallback).constant()) return *value;
  fail<UnsupportedError>("{} must be known at load", name);
}

bool Call::flag(Name name, std::optional<bool> fallback) {
  return fallback && !has(name) ? *fallback : integer(name) != 0;
}

std::string Call::text(Name name, std::optional<std::string> fallback) {
  if (fallback && !has(name)) return *fallback;
  const auto* value = std::get_if<std::string>(&get(name).value);
  if (value == nullptr) wrong_kind(name, "a string");
  return *value;
}

DType Call::dtype(Name name, std::optional<DType> fallback) {
  if (fallback && !has(name)) return *fallback;
  if (const auto* value = std::get_if<DType>(&get(name).value)) return part_type(*value);
  if (const auto* value = std::get_if<std::string>(&get(name).value)) {
    fail<UnsupportedError>("the dtype {} is not supported", *value);
  }
  wrong_kind(name, "a dtype");
}

int Call::wrap_dim(int64_t dim, int rank) {
  const int count = std::max(rank, 1);
  if (dim < -count || dim >= count) {
    fail<FormatError>("dimension {} is out of range for rank {}", dim, rank);
  }
  return static_cast<int>(dim < 0 ? dim + count : dim);
}

int Call::dim(Name name, int rank, std::optional<int64_t> fallback) {
  return wrap_dim(integer(name, fallback), rank);
}

std::vector<int> Call::dims(Name name, int rank) {
  std::vector<int> dims;
  for (const int64_t given : integers(name, std::vector<int64_t>{})) {
    const int dim = wrap_dim(given, rank);
    if (std::ranges::count(dims, dim) > 0) fail<FormatError>("dimension {} is given twice", dim);
    dims.push_back(dim);
  }
  return dims;
}

Strided Call::strided(Name name) {
  const TensorRef* tensor = tensor_in(scope_, find(name));
  if (tensor == nullptr) wrong_kind(name, "a tensor");
  return scope_.exact_strides(*this, *tensor);
}

const aten::Example* Call::example(Name name) const {
  return scope_.example(reference(node_, name));
}

void Call::update(Name name, const Value& value) {
  const TensorRef* tensor = tensor_in(scope_, find(name));
  if (tensor == nullptr) wrong_kind(name, "a tensor");
  scope_.write(*this, *tensor, value);
}

int Call::result_count() const { return static_cast<int>(node_.outputs.size()); }
bool Call::wants(int result) const { return result < result_count() && node_.outputs[result] >= 0; }

std::string Call::label() const {
  return fmt::format("{} '{}'{}{}", node_.op, node_.name, node_.module.empty() ? "" : " in ",
                     node_.module);
}

}  // namespace pumice::ops
