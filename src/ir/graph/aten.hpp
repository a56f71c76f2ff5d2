#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/bytes.hpp"
#include "ir/graph/signature.hpp"

// A model as its file has it: calls of ATen operators, neither decomposed nor functional.
namespace pumice::aten {

/// Numbers the values of a graph from 0: tensors, and integers, floats and bools computed from
/// sizes.
using ValueId = int;

struct Ref {
  ValueId id = 0;
};

struct ComplexNumber {
  double real = 0;
  double imag = 0;
};

/// Devices, layouts and memory formats are strings, such as "cpu", "strided" and "channels_last".
struct Argument {
  using List = std::vector<Argument>;
  std::variant<std::monostate, bool, int64_t, double, std::string, DType, Ref, List, ComplexNumber>
      value;
};

struct NamedArgument {
  /// As in the operator's schema.
  std::string name;
  Argument argument;
};

struct Node;

/// A subgraph of a branch or loop. It may refer to any value that is defined before its call.
struct Body {
  /// What a loop carries, and then the rows that it takes in turn.
  std::vector<ValueId> parameters;
  std::vector<Node> nodes;
  std::vector<Argument> results;
};

struct Node {
  /// With its overload, as in "aten.add.Tensor" and "aten.relu_.default". Python's operators on
  /// sizes are "sym.add", "sym.floordiv", "sym.sym_max" and so on, with arguments "a" and "b".
  std::string op;
  std::string name;
  /// The module that made the call, as in "layer1.0.conv1".
  std::string module;
  /// Those left at their default may be absent.
  std::vector<NamedArgument> arguments;
  /// Flat: a list of tensors has one entry per tensor. Unused results may be -1.
  std::vector<ValueId> outputs;
  /// Of control flow: the two branches, a loop's test and its body, or only a body.
  std::vector<Body> bodies;
};

struct Input {
  ValueId id = 0;
  Port port;
};

/// A parameter, buffer or constant: a strided view of a storage, checked to lie within it.
struct Weight {
  ValueId id = 0;
  std::string name;
  DType dtype = DType::float32;
  std::vector<int64_t> sizes;
  /// In elements.
  std::vector<int64_t> strides;
  /// Starts at the view's first element. Weights that share a storage share these bytes.
  Bytes bytes;
  /// The exporter or the reader made the name up, so another method may mean another tensor by it.
  bool is_anonymous = false;
};

struct Output {
  std::string name;
  Argument value;
};

/// What a functional graph leaves in an input or a buffer.
struct Mutation {
  ValueId target = 0;
  ValueId value = 0;
};

/// A tensor as it was when the model was traced. Strides and offset count elements. A complex one
/// is described as the pairs of its parts, with a last dimension of 2.
struct Example {
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  int64_t offset = 0;
  /// As in "cuda:0".
  std::string device;
};

struct Graph {
  std::vector<Symbol> symbols;
  std::vector<Input> inputs;
  std::vector<Weight> weights;
  /// Each value is defined once, before its uses. Subgraphs under wrappers are inlined.
  std::vector<Node> nodes;
  std::vector<Output> outputs;
  std::vector<Mutation> mutations;
  /// Of the tensors for which the file records it.
  std::map<ValueId, Example> examples;
  int value_count = 0;
  /// The file does not say which sizes of an input are dynamic, so each has a symbol of its own,
  /// whose typical value is the recorded size.
  bool sizes_are_guessed = false;
  /// Present if other models take turns with this one on the same buffers. Then those named here,
  /// and all that it writes, are state, whether it reads them or not.
  std::optional<std::vector<std::string>> shared_state;
};

/// One of the entry points of a file.
struct Method {
  std::string name;
  Graph graph;
};

}  // namespace pumice::aten
