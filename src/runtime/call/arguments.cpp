#include "runtime/call/arguments.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "ir/fail.hpp"
#include "ir/symbolic/polynomial.hpp"
#include "runtime/device/convert.hpp"
#include "runtime/device/tensor.hpp"
#include "runtime/plan/queries.hpp"

namespace pumice::runtime {
namespace {

/// As in "3", "1..8" or "0..".
std::string range_text(const Expr& size) {
  const Range range = size.range();
  if (range.min == range.max) return std::to_string(range.min);
  return fmt::format("{}..{}", range.min == Range().min ? "" : std::to_string(range.min),
                     range.max == Range().max ? "" : std::to_string(range.max));
}

std::string shapes_text(const Tensor& given, const Port& port) {
  std::vector<std::string> sizes;
  for (const Expr& size : port.shape) sizes.push_back(range_text(size));
  return fmt::format("got [{}], takes [{}]", fmt::join(given.shape(), ", "),
                     fmt::join(sizes, ", "));
}

std::string input_names(const Graph& graph) {
  std::vector<std::string_view> names;
  for (const Endpoint& input : graph.inputs) names.emplace_back(input.port.name);
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
}

/// Finds the symbols from the sizes and values that depend on them.
class Solver {
 public:
  explicit Solver(const Graph& graph)
      : values(typical_symbols(graph)), symbols_(graph.symbols), set_by_(values.size()) {}

  /// Makes `expr`, a constant or `a * symbol + b`, equal `given`. Where that cannot be, the result
  /// says what the model takes instead.
  std::optional<std::string> match(const Expr& expr, int64_t given, const Port& port) {
    if (const auto constant = expr.constant()) {
      if (given == *constant) return std::nullopt;
      return std::to_string(*constant);
    }
    const Monomial& term = expr.monomials().front();
    const int id = term.factors.front()->id;
    if (set_by_[id] != nullptr) {
      if (given == expr.evaluate(values)) return std::nullopt;
      return fmt::format("{}, to agree with input '{}'", expr.evaluate(values), set_by_[id]->name);
    }
    const int64_t scaled = given - expr.offset();
    if (scaled % term.coefficient != 0) {
      return fmt::format("{} for an integer {}", expr.to_string(), symbols_[id].name);
    }
    values[id] = scaled / term.coefficient;
    set_by_[id] = &port;
    const Range range = symbols_[id].range;
    if (range.min <= values[id] && values[id] <= range.max) return std::nullopt;
    return range_text(expr);
  }

  std::vector<int64_t> values;

 private:
  std::span<const Symbol> symbols_;
  std::vector<const Port*> set_by_;
};

void match_shape(const Tensor& input, const Port& port, Solver& solver) {
  const std::vector<int64_t>& shape = input.shape();
  if (shape.size() != port.shape.size()) {
    fail<InputError>("input '{}': rank {}, but the model takes rank {} ({})", port.name,
                     shape.size(), port.shape.size(), shapes_text(input, port));
  }
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (const auto instead = solver.match(port.shape[dim], shape[dim], port)) {
      fail<InputError>("input '{}': size {} in dimension {}, but the model takes {} ({})",
                       port.name, shape[dim], dim, *instead, shapes_text(input, port));
    }
  }
}

void match_value(const Tensor& input, const Expr& expr, const Port& port, Solver& solver) {
  if (input.elements() != 1) {
    fail<InputError>("input '{}': {} elements, but the model reads it as one number", port.name,
                     input.elements());
  }
  const int64_t value = read_integer(input.to_host().data(), input.dtype(), 0);
  if (const auto instead = solver.match(expr, value, port)) {
    fail<InputError>("input '{}': value {}, but the model takes {}{}", port.name, value, *instead,
                     expr.constant() ? ", which the export fixed" : "");
  }
}

void match_image(const char* role, const Tensor& tensor, const Port& port,
                 const OpenDevice& device) {
  const gpu::Image* image = TensorAccess::image_of(tensor);
  if ((image != nullptr) != (port.pixels != Pixels::none)) {
    fail<InputError>("{} '{}': the tensor is {} image, but the model was loaded to take {} there",
                     role, port.name, image != nullptr ? "an" : "no",
                     image != nullptr ? "none" : "one");
  }
  if (image == nullptr) return;
  if (!TensorAccess::is_on(tensor, device)) {
    fail<InputError>("{} '{}': the image is on another device", role, port.name);
  }
  if (image->format() != port.image_format) {
    fail<InputError>("{} '{}': VkFormat {}, but the model was loaded for {}", role, port.name,
                     image->format(), port.image_format);
  }
}

void check_destination(const Tensor& tensor, const Port& port, const OpenDevice& device) {
  match_image("output", tensor, port, device);
  if (tensor.dtype() != port.dtype) {
    fail<InputError>("output '{}': dtype {}, but the model gives {}", port.name,
                     name_of(tensor.dtype()), name_of(port.dtype));
  }
  if (TensorAccess::is_borrowed(tensor)) {
    fail<InputError>("output '{}': its memory is borrowed; wrap it instead", port.name);
  }
  if (tensor.resident() && !TensorAccess::is_on(tensor, device)) {
    fail<InputError>("output '{}': the tensor is on another device than the model", port.name);
  }
}

void check_destinations(const Graph& graph, const OpenDevice& device, const Arguments& arguments) {
  const std::vector<Tensor>& all = arguments.destinations;
  if (all.empty()) {
    for (const auto& [port, node] : graph.outputs) {
      if (port.pixels == Pixels::none) continue;
      fail<InputError>("output '{}': it is an image, which the call must be given", port.name);
    }
  } else if (all.size() != graph.outputs.size()) {
    fail<InputError>("got {} tensor{} for outputs, but the model has {}", all.size(),
                     all.size() == 1 ? "" : "s", graph.outputs.size());
  }
  for (size_t i = 0; i < all.size(); ++i) {
    const Port& port = graph.outputs[i].port;
    check_destination(all[i], port, device);
    const auto overlaps = [&](const Tensor& other) { return TensorAccess::overlap(all[i], other); };
    if (std::ranges::any_of(std::span(all).first(i), overlaps)) {
      fail<InputError>("output '{}': it shares memory with another output", port.name);
    }
    // A host input has been copied by the time that any output is written.
    if (all[i].resident() && std::ranges::any_of(arguments.inputs, overlaps)) {
      fail<InputError>("output '{}': it shares memory with an input", port.name);
    }
  }
}

}  // namespace

bool reads_resident_inputs(const Graph& graph, const OpenDevice& device,
                           const std::vector<Tensor>& inputs) {
  for (size_t i = 0; i < std::min(inputs.size(), graph.inputs.size()); ++i) {
    const Port& port = graph.inputs[i].port;
    const bool is_bound = TensorAccess::is_on(inputs[i], device) && inputs[i].dtype() == port.dtype;
    if (inputs[i].resident() && (!is_bound || port.value)) return true;
  }
  return false;
}

Arguments read_arguments(const Graph& graph, OpenDevice& device, const std::vector<Tensor>& inputs,
                         const std::vector<Tensor>& destinations) {
  if (inputs.size() != graph.inputs.size()) {
    fail<InputError>("got {} input{}, but the model takes {} ({})", inputs.size(),
                     inputs.size() == 1 ? "" : "s", graph.inputs.size(), input_names(graph));
  }
  Arguments arguments{.inputs = inputs, .destinations = destinations};
  Solver solver(graph);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = graph.inputs[i].port;
    Tensor& input = arguments.inputs[i];
    arguments.resident |= input.resident();
    match_image("input", input, port, device);
    match_shape(input, port, solver);
    if (!input.resident()) device.calls.settle_writers_of(input);
    if (input.dtype() != port.dtype) input = convert(input, port.dtype, port.name);
    if (input.resident() && !TensorAccess::is_on(input, device)) input = input.to_host();
    if (port.value) match_value(input, *port.value, port, solver);
  }
  arguments.symbols = std::move(solver.values);
  check_destinations(graph, device, arguments);
  return arguments;
}

void check_writable(const Graph& graph, const std::vector<Tensor>& inputs) {
  for (const int place : graph.written_inputs) {
    const Port& port = graph.inputs[place].port;
    const Tensor& input = inputs[place];
    if (TensorAccess::is_borrowed(input)) {
      fail<InputError>("input '{}': the model writes to it, but its memory is borrowed", port.name);
    }
    if (input.dtype() != port.dtype) {
      fail<InputError>("input '{}': the model writes to it, so it must be {} and not {}", port.name,
                       name_of(port.dtype), name_of(input.dtype()));
    }
    for (int other = 0; other < std::ssize(inputs); ++other) {
      if (other == place || !TensorAccess::overlap(input, inputs[other])) continue;
      fail<InputError>("input '{}': the model writes to it, but it shares memory with input '{}'",
                       port.name, graph.inputs[other].port.name);
    }
  }
}

std::vector<std::string> check_requirements(std::span<const Requirement> requirements,
                                            std::span<const int64_t> symbols, Guards guards) {
  std::vector<std::string> warnings;
  for (const Requirement& requirement : requirements) {
    if (requirement.condition.evaluate(symbols) != 0) continue;
    // The text may quote names from the model's file, so it is no format string.
    std::string message = requirement.message;
    for (const Expr& value : requirement.values) {
      const size_t at = message.find("{}");
      if (at != std::string::npos) message.replace(at, 2, std::to_string(value.evaluate(symbols)));
    }
    if (!requirement.origin_unknown) throw InputError(message);
    if (guards == Guards::strict) {
      fail<InputError>(
          "{}, and guards are strict; pumice.export records whether the model branches on that",
          message);
    }
    warnings.push_back(message + "; if the model branches on that, it takes its example's branch");
  }
  return warnings;
}

std::vector<Tensor> order_inputs(const Graph& graph, std::vector<Tensor> positional,
                                 const std::map<std::string, Tensor>& named) {
  for (const auto& entry : named) {
    const auto input = std::ranges::find_if(
        graph.inputs, [&](const Endpoint& one) { return one.port.name == entry.first; });
    if (input == graph.inputs.end()) {
      fail<InputError>("the model has no input '{}' (it takes {})", entry.first,
                       input_names(graph));
    }
    if (input - graph.inputs.begin() < std::ssize(positional)) {
      fail<InputError>("input '{}' is given twice, by position and by name", entry.first);
    }
  }
  for (size_t i = positional.size(); i < graph.inputs.size(); ++i) {
    const std::string& name = graph.inputs[i].port.name;
    if (!named.contains(name)) {
      fail<InputError>("input '{}' is missing (the model takes {})", name, input_names(graph));
    }
    positional.push_back(named.at(name));
  }
  return positional;
}

}  // namespace pumice::runtime
