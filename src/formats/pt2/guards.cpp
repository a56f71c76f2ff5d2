#include "formats/pt2/guards.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <map>

#include "formats/binary.hpp"
#include "formats/limits.hpp"
#include "formats/scanner.hpp"
#include "ir/fail.hpp"

namespace pumice::formats::pt2 {
namespace {

using aten::Argument;

struct Infix {
  std::string_view token;
  std::string_view op;
  int precedence;
};

constexpr int not_precedence = 3;
constexpr int sign_precedence = 7;

// A token comes before any shorter one that it starts with, so that "<=" is not read as "<".
constexpr Infix infixes[] = {{"or", "or_", 1}, {"and", "and_", 2},    {"==", "eq", 4},
                             {"!=", "ne", 4},  {"<=", "le", 4},       {">=", "ge", 4},
                             {"<", "lt", 4},   {">", "gt", 4},        {"+", "add", 5},
                             {"-", "sub", 5},  {"**", "pow", 8},      {"*", "mul", 6},
                             {"%", "mod", 6},  {"//", "floordiv", 6}, {"/", "truediv", 6}};

bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// Finds the input that a guard names, in a time that does not grow with their number.
class Sources {
 public:
  Sources(const std::vector<Leaf>& leaves, const std::vector<aten::Input>& inputs) {
    std::map<aten::ValueId, const aten::Input*> by_id;
    for (const aten::Input& input : inputs) by_id[input.id] = &input;
    for (const Leaf& leaf : leaves) {
      by_place_.push_back(leaf.id ? by_id[*leaf.id] : nullptr);
      const auto [entry, is_new] = by_path_.emplace(leaf.path, by_place_.back());
      if (!is_new) entry->second = nullptr;
    }
  }

  /// Null unless `keys` lead to exactly one input.
  const aten::Input* find(std::span<const std::string_view> keys) const {
    if (keys.size() == 2 && keys[0] == "flat_args") {
      size_t place = by_place_.size();
      std::from_chars(keys[1].data(), keys[1].data() + keys[1].size(), place);
      return place < by_place_.size() ? by_place_[place] : nullptr;
    }
    // The name of a `**kwargs` parameter is no part of a path.
    for (size_t first = 0; first < std::min<size_t>(keys.size(), 2); ++first) {
      const auto found = by_path_.find(fmt::to_string(fmt::join(keys.subspan(first), "_")));
      if (found != by_path_.end()) return found->second;
    }
    return nullptr;
  }

 private:
  std::vector<const aten::Input*> by_place_;
  std::map<std::string, const aten::Input*> by_path_;
};

/// Turns what PyTorch prints of a SymPy expression into calls. Anything else is a FormatError.
class Parser {
 public:
  Parser(std::string_view text, const Sources& sources, GraphBuilder& builder)
      : scanner_(text, "a guard"), sources_(sources), builder_(builder) {}

  Argument parse() {
    Argument condition = expression(0);
    scanner_.expect_end();
    return condition;
  }

 private:
  bool accept(std::string_view token) {
    Scanner ahead = scanner_;
    if (!std::ranges::all_of(token, [&](char c) { return ahead.accept(c); })) return false;
    scanner_ = ahead;
    return true;
  }

  Argument call(std::string_view op, std::vector<aten::NamedArgument> arguments) {
    builder_.count_arguments(arguments.size());
    return {builder_.call(fmt::format("sym.{}", op), "guard", std::move(arguments))};
  }

  Argument expression(int depth) {
    const Argument value = operation(0, depth);
    if (!accept("if")) return value;
    const Argument condition = operation(0, depth);
    if (!accept("else")) scanner_.reject();
    return call("sym_ite", {{"a", condition}, {"b", value}, {"c", expression(depth + 1)}});
  }

  /// Takes operators that bind more tightly than `precedence`.
  Argument operation(int precedence, int depth) {
    if (depth > limits::nesting) scanner_.reject();
    Argument value = operand(depth + 1);
    for (;;) {
      const Scanner before = scanner_;
      const auto infix =
          std::ranges::find_if(infixes, [&](const Infix& each) { return accept(each.token); });
      if (infix == std::end(infixes) || infix->precedence <= precedence) {
        scanner_ = before;
        return value;
      }
      const int tighter = infix->op == "pow" ? sign_precedence : infix->precedence;
      value = call(infix->op, {{"a", value}, {"b", operation(tighter, depth + 1)}});
    }
  }

  Argument operand(int depth) {
    if (accept("-")) return call("neg", {{"a", operation(sign_precedence, depth)}});
    if (accept("(")) {
      Argument value = expression(depth);
      scanner_.expect(')');
      return value;
    }
    if (is_digit(scanner_.peek())) return number();
    std::string_view name = scanner_.word();
    if (name == "L") return source();
    if (name == "not") return call("sym_not", {{"a", operation(not_precedence, depth)}});
    if (name == "True" || name == "False") return {name == "True"};
    if ((name == "math" || name == "torch") && accept(".")) name = scanner_.word();
    if (name == "inf") return {std::numeric_limits<double>::infinity()};
    return function(name, depth);
  }

  Argument number() {
    Scanner whole = scanner_;
    std::string text(scanner_.word());
    if (!accept(".")) return {whole.integer()};
    text += fmt::format(".{}", scanner_.word());
    if (text.ends_with('e')) {
      scanner_.accept('+');
      text += scanner_.word();
    }
    if (!Json::accept(text)) scanner_.reject();
    return {Json::parse(text).get<double>()};
  }

  Argument function(std::string_view name, int depth) {
    static const std::map<std::string_view, std::string_view> unary = {
        {"floor", "floor"}, {"ceil", "ceil"},      {"trunc", "trunc"},        {"round", "round"},
        {"sqrt", "sqrt"},   {"_sym_sqrt", "sqrt"}, {"sym_float", "sym_float"}};
    scanner_.expect('(');
    Argument value = expression(depth);
    if (name.starts_with("sym_m")) name.remove_prefix(4);
    if (name == "max" || name == "min") {
      while (accept(",")) {
        value = call(fmt::format("sym_{}", name), {{"a", value}, {"b", expression(depth)}});
      }
    } else if (name == "abs") {
      value = call("sym_max", {{"a", value}, {"b", call("neg", {{"a", value}})}});
    } else if (unary.contains(name)) {
      value = call(unary.at(name), {{"a", value}});
    } else {
      scanner_.reject();
    }
    scanner_.expect(')');
    return value;
  }

  /// What follows the "L" of an integer input or of a size of a tensor.
  Argument source() {
    std::vector<std::string_view> keys;
    while (!accept(".size()[")) {
      if (accept(".")) {
        keys.push_back(scanner_.word());
      } else if (accept("[")) {
        keys.push_back(is_digit(scanner_.peek()) ? scanner_.word() : scanner_.quoted());
        scanner_.expect(']');
      } else {
        return {aten::Ref{input(keys, std::nullopt)}};
      }
    }
    const int64_t dim = scanner_.integer();
    scanner_.expect(']');
    builder_.count_arguments(2);
    return {builder_.call("aten.sym_size.int", "guard",
                          {{"self", {aten::Ref{input(keys, dim)}}}, {"dim", {dim}}})};
  }

  /// The input at `keys`: a tensor that has dimension `dim`, or without that a number.
  aten::ValueId input(std::span<const std::string_view> keys, std::optional<int64_t> dim) const {
    const aten::Input* found = sources_.find(keys);
    if (found == nullptr) scanner_.reject();
    const Port& port = found->port;
    if (dim ? *dim < 0 || *dim >= std::ssize(port.shape) : !port.is_number) scanner_.reject();
    return found->id;
  }

  Scanner scanner_;
  const Sources& sources_;
  GraphBuilder& builder_;
};

/// "x.size()[0]" for "L['x'].size()[0]".
std::string readable(std::string_view guard) {
  std::string text = printable(guard);
  for (size_t at = text.find("L['"); at != std::string::npos; at = text.find("L['", at)) {
    const size_t end = text.find("']", at + 3);
    if (end == std::string::npos) break;
    text.erase(end, 2).erase(at, 3);
  }
  return text;
}

void add_guard(GraphBuilder& builder, const Argument& condition, const std::string& text,
               bool origin_unknown) {
  const std::string message =
      (origin_unknown ? "the export was traced only where " : "the export holds only where ") +
      text;
  builder.add(
      {.op = "aten._assert_scalar.default",
       .name = "guard",
       .arguments = {
           {"self", condition}, {"assert_msg", {message}}, {"origin_unknown", {origin_unknown}}}});
}

void read_noted_guard(const Json& guard, const Sources& sources, GraphBuilder& builder) {
  const Argument condition = Parser(text_of(guard.at("condition")), sources, builder).parse();
  add_guard(builder, condition, printable(text_of(guard.at("description"))), false);
}

void read_plain_guard(const std::string& text, const Sources& sources, GraphBuilder& builder) {
  Argument condition;
  try {
    condition = Parser(text, sources, builder).parse();
  } catch (const FormatError&) {
    condition = {builder.call("sym.unknown", "guard", {})};
  }
  // The graph depends on an equality, whether the model or PyTorch tested it, so failing one is an
  // error. Most other guards only record a special case inside PyTorch's own operators: a slice
  // that is not empty, or whose length, a minimum or quotient, is 1.
  auto has = [&](const char* part) { return text.find(part) != std::string::npos; };
  const bool built_in = has("==") && !has("min(") && !has("//");
  add_guard(builder, condition, readable(text), !built_in);
}

}  // namespace

void read_guards(const Json& program, const Json& notes, const std::vector<Leaf>& leaves,
                 GraphBuilder& builder) {
  const Sources sources(leaves, builder.graph.inputs);
  if (const Json& noted = optional(notes, "guards"); !noted.is_null()) {
    for (const Json& guard : items_of(noted)) read_noted_guard(guard, sources, builder);
  } else if (const Json& plain = optional(program, "guards_code"); !plain.is_null()) {
    for (const Json& guard : items_of(plain)) read_plain_guard(text_of(guard), sources, builder);
  }
}

}  // namespace pumice::formats::pt2
