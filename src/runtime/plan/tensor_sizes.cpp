#include "runtime/plan/tensor_sizes.hpp"

#include <fmt/ranges.h>

#include <map>

#include "ir/fail.hpp"
#include "ir/symbolic/polynomial.hpp"
#include "runtime/memory/sizes.hpp"
#include "runtime/plan/queries.hpp"

namespace pumice::runtime {
namespace {

// Shaders index in 32 bits.
constexpr int64_t max_elements = (int64_t{1} << 31) - 1;

// A *position* is an integer input, such as the length of a KV cache so far. A tensor whose size
// depends on one gets room for its largest value at once, if that takes no more than this, so that
// decoding does not record its commands again as it goes.
constexpr int64_t position_allowance = 16 << 20;

/// What kernels reach of each buffer, through a whole binding or through the pieces they bind.
std::vector<int64_t> bound_bytes(const Program& program, const gpu::Capabilities& capabilities) {
  const Target& target = capabilities.target;
  std::vector<int64_t> limits(program.tensors.size(), capabilities.allocation_bytes);
  for (const Kernel& kernel : program.kernels) {
    for (const Binding& binding : kernel.shader.bindings) {
      if (binding.kind != Binding::Kind::buffer || binding.piece >= 0) continue;
      limits[binding.tensor] = std::min(limits[binding.tensor], target.binding_bytes);
    }
  }
  return limits;
}

std::string name_tensor(const Graph& graph, TensorId tensor) {
  if (tensor < std::ssize(graph.nodes) && !graph.nodes[tensor].sources.empty()) {
    return fmt::format("the result of '{}'",
                       graph.sources[graph.nodes[tensor].sources.back()].name);
  }
  return "a tensor";
}

}  // namespace

int64_t checked_elements(const Shape& shape, std::span<const int64_t> symbols,
                         std::string_view name) {
  // In floating point, where the product cannot wrap.
  double elements = 1;
  for (const Expr& extent : shape) elements *= std::max(0.0, double(extent.evaluate(symbols)));
  if (elements > double(max_elements)) {
    fail<UnsupportedError>("{} would have the shape [{}], but a tensor is limited to {} elements",
                           name, fmt::join(evaluate(shape, symbols), ", "), max_elements);
  }
  return int64_t(elements);
}

void check_element_counts(const Graph& graph, std::span<const int64_t> symbols) {
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    checked_elements(graph.nodes[id].shape, symbols, name_tensor(graph, id));
  }
}

TensorSizes::TensorSizes(const Graph& graph, const Program& program,
                         const gpu::Capabilities& capabilities)
    : symbols_(graph.symbols), is_position_(graph.symbols.size()) {
  for (const Endpoint& input : graph.inputs) {
    const Atom* symbol = input.port.value ? as_atom(*input.port.value) : nullptr;
    if (symbol != nullptr) is_position_[symbol->id] = true;
  }
  const std::vector<int64_t> bound = bound_bytes(program, capabilities);
  const int64_t side = capabilities.target.texture_size;
  std::map<std::pair<uint64_t, int64_t>, size_t> places;
  for (TensorId id = 0; id < std::ssize(program.tensors); ++id) {
    const TensorPlan& tensor = program.tensors[id];
    const Expr bytes = tensor.bytes();
    const int64_t limit = tensor.layout.storage == Storage::texture
                              ? texture_width * side * texel_bytes(tensor.layout.dtype)
                              : bound[id];
    const auto [place, fresh] = places.try_emplace({bytes.hash(), limit}, sizes_.size());
    if (fresh) sizes_.push_back({bytes, tensor.shape, limit, name_tensor(graph, id)});
    size_of_tensor_.push_back(place->second);
  }
}

int64_t TensorSizes::checked_bytes(const Size& size, std::span<const int64_t> symbols) {
  const bool empty = checked_elements(size.shape, symbols, size.name) == 0;
  const int64_t bytes = bound_size(empty ? 0 : size.bytes.evaluate(symbols));
  if (bytes > size.limit) {
    fail<UnsupportedError>(
        "{} of shape [{}] needs {} bytes, but only {} are available for one tensor", size.name,
        fmt::join(evaluate(size.shape, symbols), ", "), bytes, size.limit);
  }
  return bytes;
}

int64_t TensorSizes::bytes_at_any_position(const Size& size,
                                           std::span<const int64_t> symbols) const {
  if (std::ranges::count(is_position_, true) == 0) return 0;
  const Expr bytes = replace_leaves(size.bytes, [&](const Atom& symbol) {
    return is_position_[symbol.id] ? to_expr(symbol) : Expr(symbols[symbol.id]);
  });
  return bytes.range().max <= position_allowance ? bytes.range().max : 0;
}

bool TensorSizes::reserve(std::span<const int64_t> symbols) {
  bool fits = true;
  for (const Size& size : sizes_) fits &= checked_bytes(size, symbols) <= size.room;
  if (fits) return false;

  // Everything grows in one step, and a little beyond need, so that rising sizes seldom get here.
  std::vector<int64_t> roomy(symbols.begin(), symbols.end());
  for (size_t i = 0; i < roomy.size(); ++i) {
    roomy[i] = std::min(with_headroom(roomy[i]), symbols_[i].range.max);
  }
  for (Size& size : sizes_) {
    const int64_t needed = checked_bytes(size, symbols);
    const int64_t wanted = std::max(std::min(size.bytes.evaluate(roomy), 2 * needed),
                                    bytes_at_any_position(size, roomy));
    size.room = std::max({size.room, needed, std::min(bound_size(wanted), size.limit)});
  }
  return true;
}

void TensorSizes::reset() {
  for (Size& size : sizes_) size.room = 0;
}

}  // namespace pumice::runtime
