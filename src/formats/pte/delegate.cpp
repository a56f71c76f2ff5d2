#include "formats/pte/delegate.hpp"

#include <algorithm>

#include "formats/pte/values.hpp"
#include "ir/fail.hpp"

namespace pumice::formats::pte {
namespace {

using Arguments = std::span<const DelegateArgument>;

/// A tensor of one integer may stand for a number.
bool fits(const DelegateArgument& argument, const Bounds& bounds) {
  const Bounds& sizes = argument.sizes;
  if (!bounds) return !sizes || (is_integer(argument.dtype) && count_elements(*sizes, "") == 1);
  if (!sizes || !argument.is_dynamic) return sizes == bounds;
  return std::ranges::equal(*sizes, *bounds, std::less_equal());
}

[[noreturn]] void refuse_arguments() {
  fail<UnsupportedError>(
      "the exporter has dropped an input or a repeated output of a Vulkan delegate, and the sizes "
      "do not tell which; load the whole file with Pumice, or export it without that");
}

/// The exporter drops the inputs that its passes made unused but still passes them, and the new
/// contents of the delegate's own buffers are outputs that no argument takes.
void match_arguments(const VulkanPorts& ports, Arguments arguments, Delegate& delegate) {
  size_t next = 0;
  for (const Bounds& bounds : ports.inputs) {
    while (next < arguments.size() && !fits(arguments[next], bounds)) ++next;
    if (next == arguments.size()) refuse_arguments();
    delegate.inputs.push_back(next++);
  }
  size_t first_result = arguments.size();
  for (size_t i = ports.outputs.size(); i-- > 0 && first_result > next; --first_result) {
    if (!fits(arguments[first_result - 1], ports.outputs[i])) break;
  }
  for (size_t i = first_result; i < arguments.size(); ++i) delegate.outputs.push_back(i);

  for (size_t i = 0, taken = 0; i < first_result; ++i) {
    if (taken < delegate.inputs.size() && delegate.inputs[taken] == i) {
      ++taken;
      continue;
    }
    const auto fits_it = [&](const Bounds& bounds) { return fits(arguments[i], bounds); };
    const bool may_be_input = taken > 0 && fits_it(ports.inputs[taken - 1]);
    if (may_be_input || (i >= next && std::ranges::any_of(ports.outputs, fits_it))) {
      refuse_arguments();
    }
  }
}

Port input_port(GraphBuilder& builder, const DelegateArgument& argument, const Bounds& bounds) {
  Port port{fmt::format("input_{}", builder.graph.inputs.size()), argument.dtype};
  if (argument.sizes) {
    port.shape = guessed_shape(builder, bounds.value_or(*argument.sizes),
                               argument.is_dynamic ? Dynamism::bounded : Dynamism::none);
  } else {
    port.is_number = true;
    port.value = numbered_symbol(builder, {}, argument.value);
  }
  return port;
}

}  // namespace

Delegate read_delegate(const Bytes& blob, const NamedLookup& named, Arguments arguments) {
  const VulkanPorts ports = vulkan_ports(blob);
  Delegate delegate;
  match_arguments(ports, arguments, delegate);

  GraphBuilder builder;
  std::vector<Operand> operands;
  for (size_t i = 0; i < ports.inputs.size(); ++i) {
    const aten::Ref input{builder.new_value()};
    builder.graph.inputs.push_back(
        {input.id, input_port(builder, arguments[delegate.inputs[i]], ports.inputs[i])});
    operands.push_back({ports.inputs[i], true, [input] { return aten::Argument{input}; }});
  }
  const size_t updates = ports.outputs.size() - delegate.outputs.size();
  for (size_t i = 0; i < delegate.outputs.size(); ++i) {
    const DelegateArgument& result = arguments[delegate.outputs[i]];
    const auto write = [&builder, &result, i](aten::Ref ref, std::optional<DType> dtype) {
      const std::string name = fmt::format("output_{}", i);
      if (result.sizes && dtype != result.dtype) ref = builder.cast(ref, result.dtype, name);
      builder.graph.outputs.push_back({name, {ref}});
    };
    operands.push_back({.sizes = ports.outputs[updates + i], .write = write});
  }
  inline_vulkan(blob, operands, "delegate", named, builder);
  delegate.graph = std::move(builder.graph);
  return delegate;
}

aten::Graph preview_delegate(const Bytes& blob, const NamedLookup& named) {
  const VulkanPorts ports = vulkan_ports(blob);
  std::vector<DelegateArgument> arguments;
  for (const Bounds& bounds : ports.inputs) arguments.push_back({bounds});
  for (const Bounds& bounds : ports.outputs) arguments.push_back({bounds});
  return read_delegate(blob, named, arguments).graph;
}

}  // namespace pumice::formats::pte
