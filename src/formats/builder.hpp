#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ir/graph/aten.hpp"

// What the readers of both model formats share.
namespace pumice::formats {

/// Grows a graph within the limits.
class GraphBuilder {
 public:
  aten::ValueId new_value();
  void add(aten::Node node);
  /// Adds a call with one result.
  aten::Ref call(std::string op, std::string name, std::vector<aten::NamedArgument> arguments);
  aten::Ref cast(aten::Ref tensor, DType dtype, std::string name);
  /// Returns the nodes that `read` adds, which go into a subgraph and not into `graph`.
  std::vector<aten::Node> nested(const std::function<void()>& read);
  Expr add_symbol(Symbol symbol);
  /// To be called for each argument and list item, before it is built.
  void count_arguments(size_t count);

  aten::Graph graph;

 private:
  size_t nodes_ = 0;
  size_t arguments_ = 0;
  size_t depth_ = 0;
};

/// The name of the method to read, or empty for the usual or only one. Without it, all are read.
using MethodChoice = std::optional<std::string_view>;

/// The places of the `wanted` ones among a file's `methods`.
std::vector<size_t> choose_methods(std::span<const std::string> methods, MethodChoice wanted,
                                   std::string_view usual);

/// "output" for the only one, else "output_0" and so on.
std::string numbered_name(std::string_view stem, size_t index, size_t count);

}  // namespace pumice::formats
