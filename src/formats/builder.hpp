#pragma once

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
  Expr add_symbol(Symbol symbol);
  /// To be called for each argument and list item, before it is built.
  void count_arguments(size_t count);

  aten::Graph graph;

 private:
  size_t arguments_ = 0;
};

/// The place of `wanted` among a file's `methods`. If it is empty, that of `usual` or the only one.
size_t choose_method(std::span<const std::string> methods, std::string_view wanted,
                     std::string_view usual);

/// "output" for the only one, else "output_0" and so on.
std::string numbered_name(std::string_view stem, size_t index, size_t count);

}  // namespace pumice::formats
