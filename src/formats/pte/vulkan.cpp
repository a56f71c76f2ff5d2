#include "formats/pte/vulkan.hpp"

#include <array>
#include <cmath>
#include <numeric>
#include <set>

#include "formats/pte/data.hpp"
#include "formats/pte/signatures.hpp"

namespace pumice::formats::pte {
namespace {

using aten::Argument;
using aten::Ref;
using VulkanKind = fb::VulkanContent;

constexpr std::string_view delegate_header_text = "a Vulkan delegate's header";

DType stored_dtype(const fb::VulkanTensor& tensor) {
  constexpr std::array dtypes = {DType::boolean, DType::uint8,   DType::int8,    DType::int32,
                                 DType::float16, DType::float32, DType::float64, DType::int64};
  if (tensor.type() < 0 || tensor.type() >= std::ssize(dtypes)) {
    fail<UnsupportedError>("a Vulkan delegate has a tensor of the unknown type {}", tensor.type());
  }
  return dtypes[tensor.type()];
}

/// The exporter writes both int32 and int64 as int32. Reading it as int64 is right for either.
DType meant_dtype(const fb::VulkanTensor& tensor) {
  const DType dtype = stored_dtype(tensor);
  return dtype == DType::int32 ? DType::int64 : dtype;
}

bool is_forced_to_half(const fb::VulkanTensor& tensor) {
  constexpr int8_t float32 = 5;
  return stored_dtype(tensor) == DType::float16 && tensor.host_type() == float32;
}

/// The exporter keeps one value for numbers that compare equal, so a dimension may arrive as 1.0.
/// Wherever a float is meant, an integer serves.
Argument real_or_integer(double value) {
  constexpr double exact = 0x1p53;
  if (std::abs(value) < exact && value == std::trunc(value)) return {static_cast<int64_t>(value)};
  return {value};
}

/// A large finite fill, such as a mask's, must not become infinite under force_fp16.
Argument within_half(Argument argument) {
  if (const auto* real = std::get_if<double>(&argument.value); real && std::isfinite(*real)) {
    return {std::clamp(*real, -half_max, half_max)};
  }
  if (const auto* integer = std::get_if<int64_t>(&argument.value)) {
    return {std::clamp(static_cast<double>(*integer), -half_max, half_max)};
  }
  return argument;
}

Bytes graph_bytes(const Bytes& blob) {
  if (!has_text_at(blob, 4, "VH00")) return blob;
  return slice(blob, load<uint32_t>(blob, 10, delegate_header_text),
               load<uint32_t>(blob, 14, delegate_header_text), "a Vulkan delegate");
}

class Inliner {
 public:
  Inliner(const Bytes& blob, const std::string& name, const NamedLookup& named,
          GraphBuilder& builder)
      : blob_(blob),
        graph_(graph_bytes(blob), "VK00", "a Vulkan delegate"),
        name_(name),
        named_(named),
        builder_(builder) {
    builder_.count_arguments(count(graph_->values()) + count(graph_->constants()) +
                             count(graph_->inputs()) + count(graph_->outputs()));
    slots_.resize(count(graph_->values()));
  }

  void run(std::span<const Operand> operands) {
    const size_t first_result = bind_inputs(operands);
    const std::vector calls = items(graph_->calls());
    for (size_t i = 0; i < calls.size(); ++i) add_call(*calls[i], i);
    bind_results(operands.subspan(first_result));
  }

 private:
  struct Slot {
    std::optional<Argument> value;
    /// Its place among the graph's weights, for a constant.
    std::optional<size_t> weight;
    bool is_written = false;
    /// The values that it is computed from.
    std::vector<int64_t> sources;
  };

  const fb::VulkanValue& value(int64_t id) const { return *at(graph_->values(), id, "value"); }
  const fb::VulkanTensor* tensor(int64_t id) const { return value(id).content_as_VulkanTensor(); }

  Slot& slot(int64_t id) {
    value(id);
    return slots_[id];
  }

  Bounds sizes(int64_t id) const {
    if (tensor(id) == nullptr) return std::nullopt;
    const std::vector<int64_t> sizes = integers(tensor(id)->sizes());
    builder_.count_arguments(sizes.size());
    return sizes;
  }

  Ref reference(int64_t id) {
    const Argument result = argument(id);
    if (const auto* ref = std::get_if<Ref>(&result.value)) return *ref;
    fail<FormatError>("the program is damaged: value {} of a delegate is no tensor", id);
  }

  /// The places in a list, or else `id` itself.
  std::vector<int64_t> members(int64_t id) const {
    const fb::References* list = value(id).content_as_References();
    builder_.count_arguments(list ? count(list->items()) : 1);
    return list ? integers(list->items()) : std::vector{id};
  }

  Argument argument(int64_t id, bool in_list = false) {
    if (slot(id).value) return *slot(id).value;
    const fb::VulkanValue& v = value(id);
    switch (v.content_type()) {
      case VulkanKind::None:
        return {};
      case VulkanKind::Integer:
        return {present(v.content_as_Integer(), "a number").value()};
      case VulkanKind::Real:
        return real_or_integer(present(v.content_as_Real(), "a number").value());
      case VulkanKind::Flag:
        return {present(v.content_as_Flag(), "a flag").value()};
      case VulkanKind::Text:
        return {printable(text(present(v.content_as_Text(), "a string").value()))};
      case VulkanKind::Integers:
        return list_argument(builder_, v.content_as_Integers(),
                             [](int64_t item) { return Argument{item}; });
      case VulkanKind::Reals:
        return list_argument(builder_, v.content_as_Reals(),
                             [](double item) { return Argument{item}; });
      case VulkanKind::Flags:
        return list_argument(builder_, v.content_as_Flags(),
                             [](uint8_t item) { return Argument{item != 0}; });
      case VulkanKind::References:
        if (in_list) break;
        return list_argument(builder_, v.content_as_References(),
                             [&](int item) { return argument(item, true); });
      case VulkanKind::VulkanTensor:
        return add_constant(id, present(tensor(id), "a tensor"));
      default:
        break;
    }
    fail<FormatError>("the program is damaged: a delegate cannot use its value {}", id);
  }

  Argument add_constant(int64_t id, const fb::VulkanTensor& tensor) {
    const fb::VulkanConstant& constant = *at(graph_->constants(), tensor.constant(), "constant");
    aten::Weight weight{.id = builder_.new_value(),
                        .name = fmt::format("{}_constant_{}", name_, tensor.constant()),
                        .dtype = stored_dtype(tensor),
                        .sizes = integers(tensor.sizes()),
                        .is_anonymous = true};
    const size_t size = count_elements(weight.sizes, weight.name) * size_of(weight.dtype);
    weight.strides = row_major_strides(weight.sizes);
    if (constant.size() > size) {
      fail<UnsupportedError>(
          "{} was saved as part of a larger tensor, without its offset; clone weights that are "
          "views before exporting",
          weight.name);
    }
    if (size > 0 && !text(constant.key()).empty()) {
      weight.bytes = slice(named_(text(constant.key())), 0, size, weight.name);
    } else if (size > 0) {
      const Bytes area = slice(blob_, load<uint32_t>(blob_, 18, delegate_header_text), weight.name);
      weight.bytes = slice(area, constant.offset(), size, weight.name);
    }
    slots_[id].value.emplace().value = Ref{weight.id};
    slots_[id].weight = builder_.graph.weights.size();
    builder_.graph.weights.push_back(std::move(weight));
    return *slots_[id].value;
  }

  /// Equal constants share their bytes, which would make all of a model's empty caches one buffer.
  void make_writable(int64_t id) {
    Slot& written = slot(id);
    if (!written.weight || std::exchange(written.is_written, true)) return;
    Bytes& bytes = builder_.graph.weights[*written.weight].bytes;
    const bool is_zero = std::ranges::all_of(bytes.span, [](auto b) { return b == std::byte{}; });
    bytes = is_zero ? zeros(bytes.span.size()) : copy_of(bytes);
  }

  void add_call(const fb::VulkanCall& call, size_t position) {
    std::vector<int64_t> ids = integers(call.arguments());
    if (ids.empty()) fail<FormatError>("the program is damaged: a call has no result");
    const std::vector<int64_t> results = members(ids.back());
    ids.pop_back();
    const std::string_view op = text(call.name());
    const std::optional<Signature> signature = vulkan_signature(op);
    aten::Node node{.op = signature ? signature->op : "vulkan::" + printable(op),
                    .name = fmt::format("{}_{}", name_, position)};
    if (signature && ids.size() > signature->arguments.size()) {
      fail<UnsupportedError>("{} has more arguments than Pumice knows of", node.op);
    }

    const fb::VulkanTensor* result = results.empty() ? nullptr : tensor(results.front());
    std::vector<int64_t> sources;
    for (size_t i = 0; i < ids.size(); ++i) {
      std::ranges::copy(members(ids[i]), std::back_inserter(sources));
      const std::string name(signature ? signature->arguments[i] : "?");
      if (name.empty()) continue;
      node.arguments.push_back({name, restore(name, argument(ids[i]), result)});
      if (name.ends_with("cache")) make_writable(ids[i]);
    }
    for (const int64_t id : results) {
      builder_.count_arguments(sources.size());
      node.outputs.push_back(builder_.new_value());
      slot(id).value.emplace().value = Ref{node.outputs.back()};
      slot(id).sources = sources;
    }
    builder_.add(std::move(node));
  }

  /// The exporter writes every dtype argument as None, but the result's type shows what it was.
  static Argument restore(std::string_view name, Argument given, const fb::VulkanTensor* result) {
    if (result == nullptr) return given;
    if (name == "dtype" || name == "out_dtype" || name == "output_dtype") {
      return {meant_dtype(*result)};
    }
    // The scale of a row of zeros would vanish in fp16.
    if (name == "scale_dtype") return {DType::float32};
    const bool is_fill = name == "fill_value" || name == "value" || name == "s";
    return is_fill && is_forced_to_half(*result) ? within_half(std::move(given)) : given;
  }

  /// Which operand each input is. The exporter drops the inputs that its passes made unused but
  /// still passes them, so where the counts differ, only sizes tell.
  std::vector<size_t> match_inputs(const std::vector<int64_t>& inputs,
                                   std::span<const Operand> operands, size_t& first_result) const {
    std::vector<size_t> places(inputs.size());
    first_result = inputs.size();
    if (operands.size() == inputs.size() + count(graph_->outputs()) &&
        std::ranges::none_of(operands.subspan(first_result), &Operand::is_defined)) {
      std::iota(places.begin(), places.end(), 0);
      return places;
    }
    first_result = 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Bounds wanted = sizes(inputs[i]);
      while (first_result < operands.size() && operands[first_result].sizes != wanted) {
        ++first_result;
      }
      if (first_result == operands.size()) reject_call();
      places[i] = first_result++;
    }
    for (size_t i = first_result; i < operands.size(); ++i) {
      if (operands[i].is_defined) first_result = i + 1;
    }
    // If a skipped operand has the sizes of the one matched before it, the match is ambiguous.
    for (size_t i = 0; i < inputs.size(); ++i) {
      const size_t end = i + 1 < inputs.size() ? places[i + 1] : first_result;
      for (size_t j = places[i] + 1; j < end; ++j) {
        if (operands[j].sizes == operands[places[i]].sizes) reject_call();
      }
    }
    return places;
  }

  size_t bind_inputs(std::span<const Operand> operands) {
    const std::vector<int64_t> inputs = integers(graph_->inputs());
    size_t first_result = 0;
    const std::vector<size_t> places = match_inputs(inputs, operands, first_result);
    for (size_t i = 0; i < inputs.size(); ++i) {
      Argument given = operands[places[i]].read();
      const auto* ref = std::get_if<Ref>(&given.value);
      if (!ref && !std::holds_alternative<int64_t>(given.value)) reject_call();
      if (ref && tensor(inputs[i]) && is_forced_to_half(*tensor(inputs[i]))) {
        given = {builder_.cast(*ref, DType::float16, fmt::format("{}_input_{}", name_, i))};
      }
      slot(inputs[i]).value = std::move(given);
    }
    return first_result;
  }

  void bind_results(std::span<const Operand> results) {
    std::vector<int64_t> outputs = integers(graph_->outputs());
    // The new contents of the delegate's own buffers come first, and the program is not given them.
    const size_t updates = outputs.size() - std::min(outputs.size(), results.size());
    for (size_t i = 0; i < updates; ++i) add_mutation(outputs[i]);
    outputs.erase(outputs.begin(), outputs.begin() + static_cast<ptrdiff_t>(updates));

    for (size_t i = 0; i < results.size(); ++i) {
      const int64_t id =
          outputs.size() == results.size() ? outputs[i] : sole_of_size(outputs, results[i].sizes);
      if (sizes(id).has_value() != results[i].sizes.has_value()) reject_call();
      std::optional<DType> dtype;
      if (tensor(id) && !is_integer(stored_dtype(*tensor(id)))) dtype = stored_dtype(*tensor(id));
      results[i].write(reference(id), dtype);
    }
  }

  /// A value that is returned twice is listed once.
  int64_t sole_of_size(std::vector<int64_t> ids, const Bounds& wanted) const {
    builder_.count_arguments(ids.size());
    std::erase_if(ids, [&](int64_t id) { return sizes(id) != wanted; });
    if (ids.size() != 1) reject_call();
    return ids.front();
  }

  /// The file does not say which constant is the buffer, but its new contents usually depend on it.
  void add_mutation(int64_t update) {
    const Ref contents = reference(update);
    std::set<int64_t> seen = {update};
    std::vector<int64_t> candidates;
    for (std::vector pending = {update}; !pending.empty();) {
      const int64_t id = pending.back();
      pending.pop_back();
      if (slot(id).weight && sizes(id) == sizes(update) && !slot(id).is_written) {
        candidates.push_back(id);
      }
      builder_.count_arguments(slot(id).sources.size());
      for (const int64_t source : slot(id).sources) {
        if (seen.insert(source).second) pending.push_back(source);
      }
    }
    if (candidates.size() != 1) {
      fail<UnsupportedError>(
          "a Vulkan delegate updates a buffer without saying which; export the model as a .pt2, or "
          "without the partitioner");
    }
    make_writable(candidates.front());
    builder_.graph.mutations.push_back({reference(candidates.front()).id, contents.id});
  }

  [[noreturn]] void reject_call() const {
    fail<FormatError>("the arguments of {} do not match the inputs and outputs of its Vulkan graph",
                      name_);
  }

  Bytes blob_;
  Flat<fb::VulkanGraph> graph_;
  const std::string& name_;
  const NamedLookup& named_;
  GraphBuilder& builder_;
  std::vector<Slot> slots_;
};

}  // namespace

void inline_vulkan(const Bytes& blob, std::span<const Operand> operands, const std::string& name,
                   const NamedLookup& named, GraphBuilder& builder) {
  Inliner(blob, name, named, builder).run(operands);
}

VulkanPorts vulkan_ports(const Bytes& blob) {
  const Flat<fb::VulkanGraph> graph(graph_bytes(blob), "VK00", "a Vulkan delegate");
  const auto bounds = [&](const std::vector<int64_t>& ids) {
    std::vector<Bounds> all;
    for (const int64_t id : ids) {
      const fb::VulkanTensor* tensor = at(graph->values(), id, "value")->content_as_VulkanTensor();
      all.push_back(tensor ? Bounds(integers(tensor->sizes())) : std::nullopt);
      if (tensor) count_elements(*all.back(), "a tensor of a Vulkan delegate");
    }
    return all;
  };
  return {bounds(integers(graph->inputs())), bounds(integers(graph->outputs()))};
}

}  // namespace pumice::formats::pte
