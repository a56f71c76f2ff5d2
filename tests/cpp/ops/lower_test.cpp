#include "ops/lower/lower.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "pumice/error.hpp"

namespace pumice {
namespace {

using aten::Argument;
using aten::Ref;
using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// One call on float inputs of these shapes, whose first result is the output.
aten::Graph one_call(const std::string& op, const std::vector<Shape>& shapes,
                     std::vector<aten::NamedArgument> arguments) {
  aten::Graph graph;
  for (const Shape& shape : shapes) {
    graph.inputs.push_back({graph.value_count++, {.name = "x", .shape = shape}});
  }
  const aten::ValueId result = graph.value_count++;
  graph.nodes = {{op, "call", "block.0", std::move(arguments), {result}}};
  graph.outputs = {{"y", {Ref{result}}}};
  return graph;
}

aten::Graph sum_of(const Shape& a, const Shape& b) {
  return one_call("aten.add.Tensor", {a, b}, {{"self", {Ref{0}}}, {"other", {Ref{1}}}});
}

TEST(Lower, AFormulaIsOneNodeWithItsSource) {
  const Graph graph =
      ops::lower(one_call("aten.hardswish.default", {{2, 3}}, {{"self", {Ref{0}}}}));
  ASSERT_EQ(graph.nodes.size(), 2);
  EXPECT_EQ(graph.sources.at(graph.nodes[1].sources.at(0)).module, "block.0");
}

TEST(Lower, AnErrorNamesTheCallAndItsShapes) {
  EXPECT_THAT([] { ops::lower(sum_of({2, 3}, {4})); },
              ThrowsMessage<FormatError>(AllOf(HasSubstr("aten.add.Tensor 'call' in block.0"),
                                               HasSubstr("float32[2, 3], float32[4]"))));
}

TEST(Lower, UnequalSymbolsBecomeARequirement) {
  aten::Graph source = sum_of({Expr::symbol(0, "m", {0, 9})}, {Expr::symbol(1, "n", {0, 9})});
  source.symbols = {{"m", {0, 9}}, {"n", {0, 9}}};
  const Graph graph = ops::lower(source);
  ASSERT_EQ(graph.requirements.size(), 1);
  EXPECT_EQ(graph.requirements[0].condition.evaluate(std::vector<int64_t>{3, 3}), 1);
  EXPECT_EQ(graph.requirements[0].condition.evaluate(std::vector<int64_t>{3, 1}), 0);
}

TEST(Lower, AnUnknownArgumentIsRefused) {
  aten::Graph source = sum_of({2}, {2});
  source.nodes[0].arguments.push_back({"saturate", {true}});
  EXPECT_THAT([&] { ops::lower(source); }, ThrowsMessage<UnsupportedError>(HasSubstr("saturate")));
}

/// Gives an operator arbitrary arguments, learning their names from its complaints.
class Fuzzer {
 public:
  /// Whether the call was lowered. Any failure must be one of Pumice's errors.
  bool attempt(const std::string& op, std::vector<std::string>& names) {
    std::vector<aten::NamedArgument> arguments;
    for (const std::string& name : names) arguments.push_back({name, argument(name)});
    for (const char* name : {"dim", "stride", "padding", "groups", "bias", "weight", "dtype"}) {
      if (below(12) == 0) arguments.push_back({name, argument(name)});
    }
    const Shape first = shape();
    aten::Graph graph = one_call(op, {first, below(2) == 0 ? first : shape(), shape()}, arguments);
    for (aten::Input& input : graph.inputs) {
      if (below(3) == 0) input.port.dtype = static_cast<DType>(below(10));
    }
    try {
      ops::lower(graph);
      return true;
    } catch (const Error& error) {
      learn(error.what(), names);
      return false;
    }
  }

 private:
  enum class Type { tensor, integer, integers, tensors, text, count };

  int below(int count) { return static_cast<int>(random_() % count); }

  Shape shape() {
    Shape sizes(below(6));
    for (Expr& size : sizes) size = below(10) == 0 ? 0 : 1 + below(3);
    return sizes;
  }

  Argument integer() {
    constexpr int64_t extremes[] = {INT64_MIN, INT64_MAX, int64_t{1} << 31, -7};
    return {below(12) == 0 ? extremes[below(4)] : below(4) - int64_t{below(4) == 0}};
  }

  Argument argument(const std::string& name) {
    switch (types_[name]) {
      case Type::tensor:
        return below(20) == 0 ? integer() : Argument{Ref{below(3)}};
      case Type::integer:
        return below(20) == 0 ? Argument{0.5} : integer();
      case Type::text:
        return {std::string(below(2) == 0 ? "...i,i...->i" : "same")};
      default:
        Argument::List list(below(5));
        for (Argument& item : list) {
          item = types_[name] == Type::tensors ? Argument{Ref{below(3)}} : integer();
        }
        return {list};
    }
  }

  void learn(const std::string& message, std::vector<std::string>& names) {
    const size_t start = message.find(": argument '");
    if (start == std::string::npos) return;
    const std::string name =
        message.substr(start + 12, message.find('\'', start + 12) - start - 12);
    if (std::ranges::count(names, name) == 0) {
      names.push_back(name);
    } else if (message.find("is not a") != std::string::npos || below(2) == 0) {
      types_[name] = static_cast<Type>(below(static_cast<int>(Type::count)));
    }
  }

  std::mt19937 random_{1};
  std::map<std::string, Type> types_;
};

TEST(Lower, MalformedCallsGiveErrors) {
  const std::vector<std::string> all = ops::operator_names();
  size_t reached = 0;
  for (const std::string& op : all) {
    SCOPED_TRACE(op);
    Fuzzer fuzzer;
    std::vector<std::string> names;
    int lowered = 0;
    for (int i = 0; i < 150; ++i) lowered += int{fuzzer.attempt(op, names)};
    reached += int{lowered > 0};
  }
  // Otherwise it would only be testing the first check of each operator.
  EXPECT_GT(reached, all.size() * 3 / 4);
}

}  // namespace
}  // namespace pumice
