#include "formats/pt2/inputs.hpp"

#include <algorithm>
#include <map>

#include "formats/binary.hpp"
#include "formats/limits.hpp"
#include "formats/pt2/guards.hpp"
#include "formats/pt2/names.hpp"
#include "formats/sympy.hpp"
#include "ir/fail.hpp"

namespace pumice::formats::pt2 {
namespace {

/// An input whose sizes wait for the final ranges of their symbols.
struct Draft {
  aten::Input input;
  std::vector<AffineSize> sizes;
  std::optional<AffineSize> value;
};

class Symbols {
 public:
  explicit Symbols(const Json& constraints) : constraints_(constraints) {}

  /// Parses a SymInt and notes what it says about its symbol.
  AffineSize note(const Json& sym_int, bool is_size) {
    const Choice choice = choice_of(sym_int);
    if (choice.kind == "as_int") return {.offset = integer_of(choice.value)};
    const std::string& text = text_of(choice.value.at("expr_str"));
    std::optional<AffineSize> size = parse_size(text);
    if (size && size->scale == 0) return *size;
    // A size such as s0 * s1 gets a symbol of its own. Operators still check how it relates to
    // the others.
    if (!size || size->scale < 0) size = AffineSize{text, 1, 0};

    Symbol& symbol = find(size->symbol);
    if (is_size) {
      const int64_t least = size->offset < 0 ? (size->scale - 1 - size->offset) / size->scale : 0;
      symbol.range.min = std::max(symbol.range.min, least);
      if (symbol.range.max > limits::elements) symbol.range.max = INT64_MAX;
    }
    const Json& hint = optional(optional(choice.value, "hint"), "as_int");
    if (!hint.is_null()) {
      const int64_t example = std::clamp(integer_of(hint), -limits::elements, limits::elements);
      symbol.typical = (example - size->offset) / size->scale;
    }
    return *size;
  }

  void declare(GraphBuilder& builder) {
    for (Symbol& symbol : symbols_) {
      if (symbol.range.min > std::min(symbol.range.max, limits::elements)) {
        fail<FormatError>("the size {} has an impossible range", symbol.name);
      }
      symbol.typical = std::clamp(symbol.typical, symbol.range.min, symbol.range.max);
      exprs_.push_back(builder.add_symbol(symbol));
    }
  }

  Expr expr(const AffineSize& size) const {
    if (size.scale == 0) return size.offset;
    return exprs_[places_.at(size.symbol)] * size.scale + size.offset;
  }

  /// The size to plan for, or one over the limit if that is larger.
  int64_t typical(const AffineSize& size) const {
    if (size.scale == 0) return size.offset;
    const int64_t value = symbols_[places_.at(size.symbol)].typical;
    if (value > limits::elements / size.scale) return limits::elements + 1;
    return value * size.scale + size.offset;
  }

 private:
  Symbol& find(const std::string& key) {
    const auto [place, is_new] = places_.emplace(key, symbols_.size());
    if (is_new) {
      // Names are made here, as the file's are arbitrary and must not reach shader source.
      Symbol symbol{.name = fmt::format("s{}", symbols_.size()), .typical = 2};
      const Json& recorded = optional(constraints_, key);
      if (const Json& min = optional(recorded, "min_val"); !min.is_null()) {
        const int64_t bound = integer_of(min);
        symbol.range.min = bound <= 2 ? std::min<int64_t>(bound, 0) : bound;
      }
      // A product of sizes from data may have a bound beyond int64, which bounds nothing.
      const Json& max = optional(recorded, "max_val");
      if (!max.is_null() && !(max.is_number() && max.get<double>() >= 0x1p63)) {
        symbol.range.max = integer_of(max);
      }
      symbols_.push_back(std::move(symbol));
    }
    return symbols_[place->second];
  }

  const Json& constraints_;
  std::map<std::string, size_t> places_;
  std::vector<Symbol> symbols_;
  std::vector<Expr> exprs_;
};

std::optional<Draft> draft_constant(const Json& spec, const std::string& name,
                                    GraphBuilder& builder) {
  const Choice constant = choice_of(spec.at("value"));
  const bool is_bool = constant.kind == "as_bool";
  if (!is_bool && constant.kind != "as_int") return {};
  const Port port{
      .name = name, .dtype = is_bool ? DType::boolean : DType::int64, .is_number = true};
  const int64_t value = is_bool ? int64_t{constant.value.get<bool>()} : integer_of(constant.value);
  return Draft{.input = {builder.new_value(), port}, .value = AffineSize{.offset = value}};
}

Draft draft_variable(const Json& spec, const std::string& name, const Json& graph, Symbols& symbols,
                     Scope& scope) {
  const std::string what = fmt::format("input '{}'", name);
  const Choice argument = choice_of(spec.at("arg"));
  if (argument.kind != "as_tensor" && argument.kind != "as_sym_int") {
    fail<UnsupportedError>("{} is neither a tensor nor an integer", what);
  }
  const std::string key = names_in(spec.at("arg")).at(0);
  Draft draft{.input = {scope.define(key), {.name = name}}};
  Port& port = draft.input.port;
  if (argument.kind == "as_sym_int") {
    port.dtype = DType::int64;
    port.is_number = true;
    draft.value = symbols.note(graph.at("sym_int_values").at(key), false);
    return draft;
  }
  const Json& meta = graph.at("tensor_values").at(key);
  port.dtype = dense_dtype_of(meta, what);
  for (const Json& size : items_of(meta.at("sizes"))) {
    draft.sizes.push_back(symbols.note(size, true));
  }
  return draft;
}

}  // namespace

void read_inputs(const Json& program, const Json& notes, GraphBuilder& builder, Scope& scope) {
  const Json& module = program.at("graph_module");
  std::vector<Choice> specs;
  for (const Json& spec : items_of(module.at("signature").at("input_specs"))) {
    const Choice choice = choice_of(spec);
    if (choice.kind == "user_input" || choice.kind == "constant_input") specs.push_back(choice);
  }
  const std::vector<std::string> names = input_names(module, specs.size());

  Symbols symbols(program.at("range_constraints"));
  const std::vector<std::string> paths = input_paths(module);
  std::vector<Draft> drafts;
  std::vector<Leaf> leaves(specs.size());
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].kind == "user_input") {
      drafts.push_back(
          draft_variable(specs[i].value, names[i], module.at("graph"), symbols, scope));
    } else if (auto draft = draft_constant(specs[i].value, names[i], builder)) {
      drafts.push_back(std::move(*draft));
    } else {
      continue;
    }
    leaves[i] = {paths.size() == specs.size() ? paths[i] : "", drafts.back().input.id};
  }
  symbols.declare(builder);

  for (Draft& draft : drafts) {
    Port& port = draft.input.port;
    std::vector<int64_t> typical;
    for (const AffineSize& size : draft.sizes) typical.push_back(symbols.typical(size));
    count_elements(typical, fmt::format("input '{}'", port.name));
    for (const AffineSize& size : draft.sizes) port.shape.push_back(symbols.expr(size));
    if (draft.value) port.value = symbols.expr(*draft.value);
    builder.graph.inputs.push_back(std::move(draft.input));
  }
  read_guards(program, notes, leaves, builder);
}

}  // namespace pumice::formats::pt2
