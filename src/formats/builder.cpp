#include "formats/builder.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "formats/binary.hpp"
#include "formats/limits.hpp"
#include "ir/fail.hpp"

namespace pumice::formats {
namespace {

void check_limit(size_t count, size_t limit, std::string_view what) {
  if (count > limit) fail<FormatError>("the graph is over the limit of {} {}", limit, what);
}

}  // namespace

aten::ValueId GraphBuilder::new_value() {
  check_limit(graph.value_count + 1, limits::values, "values");
  return graph.value_count++;
}

void GraphBuilder::add(aten::Node node) {
  check_limit(++nodes_, limits::nodes, "nodes");
  graph.nodes.push_back(std::move(node));
}

aten::Ref GraphBuilder::call(std::string op, std::string name,
                             std::vector<aten::NamedArgument> arguments) {
  const aten::ValueId id = new_value();
  add({std::move(op), std::move(name), "", std::move(arguments), {id}});
  return {id};
}

aten::Ref GraphBuilder::cast(aten::Ref tensor, DType dtype, std::string name) {
  return call("aten._to_copy.default", std::move(name), {{"self", {tensor}}, {"dtype", {dtype}}});
}

std::vector<aten::Node> GraphBuilder::nested(const std::function<void()>& read) {
  check_limit(++depth_, limits::subgraph_depth, "nested branches and loops");
  std::vector<aten::Node> outer = std::exchange(graph.nodes, {});
  read();
  --depth_;
  return std::exchange(graph.nodes, std::move(outer));
}

Expr GraphBuilder::add_symbol(Symbol symbol) {
  check_limit(graph.symbols.size() + 1, limits::symbols, "dynamic sizes");
  Expr expr = Expr::symbol(static_cast<int>(graph.symbols.size()), symbol.name, symbol.range);
  graph.symbols.push_back(std::move(symbol));
  return expr;
}

void GraphBuilder::count_arguments(size_t count) {
  arguments_ += count;
  check_limit(arguments_, limits::arguments, "arguments");
}

std::vector<size_t> choose_methods(std::span<const std::string> methods, MethodChoice wanted,
                                   std::string_view usual) {
  if (methods.empty()) fail<FormatError>("the file holds no program");
  if (!wanted) {
    check_limit(methods.size(), limits::methods, "methods");
    std::vector<size_t> all(methods.size());
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  if (wanted->empty() && methods.size() == 1) return {0};
  const auto found = std::ranges::find(methods, wanted->empty() ? usual : *wanted);
  if (found != methods.end()) return {static_cast<size_t>(found - methods.begin())};
  const std::string list = printable(fmt::to_string(fmt::join(methods, ", ")));
  if (wanted->empty()) fail<InputError>("the model has several methods; give one of: {}", list);
  fail<InputError>("the model has no method '{}'; it has: {}", *wanted, list);
}

std::string numbered_name(std::string_view stem, size_t index, size_t count) {
  return count == 1 ? std::string(stem) : fmt::format("{}_{}", stem, index);
}

}  // namespace pumice::formats
