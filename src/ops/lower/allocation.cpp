#include "ops/lower/allocation.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "ops/lower/complex.hpp"
#include "ops/lower/liveness.hpp"
#include "ops/lower/scope.hpp"
#include "ops/lower/strides.hpp"

namespace pumice::ops {
namespace {

using aten::Example;
using Trust = Allocation::Trust;

// Parts of operators' names.
constexpr std::array always_contiguous = {"aten.linear.",  "aten.mm.",        "aten.bmm.",
                                          "aten.addmm.",   "aten.embedding.", "aten.new_zeros.",
                                          "aten.new_full."};
/// Their results may not be contiguous even when all operands are.
constexpr std::array maybe_permuted = {"attention", "einsum", "tensordot",     "lstm",
                                       "gru",       "rnn_",   "empty_strided", "empty_permuted",
                                       "fft",       "stft"};
/// An export traces these through Python code that picks other strides than the real kernel does,
/// unless all operands are contiguous, or they and the result are all channels-last.
constexpr std::array traced_inexactly = {
    "batch_norm",    "channel_shuffle", "copysign", "floor_divide", "_mode",      "heaviside",
    "ldexp",         "logaddexp",       "logical_", "max_pool1d",   "max_unpool", "nll_loss",
    "cross_entropy", "upsample_",       "xlog",     "fft",          "stft"};

bool is_among(const Call& call, std::span<const char* const> parts) {
  return std::ranges::any_of(
      parts, [&](const char* part) { return call.node().op.find(part) != std::string::npos; });
}

bool lies_in(const Example& example, const DimOrder& order) {
  int64_t elements = 1;
  for (size_t place = example.sizes.size(); place-- > 0;) {
    const size_t dim = order.empty() ? place : order[place];
    if (example.sizes[dim] > 1 && example.strides[dim] != elements) return false;
    elements *= std::max<int64_t>(example.sizes[dim], 1);
  }
  return true;
}

bool is_channels_last(const Example& example) {
  const auto rank = static_cast<int>(example.sizes.size());
  return (rank == 4 || rank == 5) && lies_in(example, order_of_format("channels_last", rank));
}

/// Whether PyTorch's `suggest_memory_format` says channels-last: the strides must grow in that
/// order, and may leave gaps.
bool suggests_channels_last(const Example& example) {
  const auto& [sizes, strides] = std::tie(example.sizes, example.strides);
  const auto rank = static_cast<int>(sizes.size());
  if ((rank != 4 && rank != 5) || strides[1] == 0) return false;
  const DimOrder order = order_of_format("channels_last", rank);
  int64_t least = 0;
  for (int place = rank; place-- > 0;) {
    const int dim = order[place];
    if (sizes[dim] == 0 || strides[dim] < least || (dim == 0 && least == strides[1])) return false;
    least = strides[dim] * sizes[dim];
  }
  return true;
}

DimOrder by_falling_stride(const Example& example) {
  DimOrder order = sequence(0, example.sizes.size());
  std::ranges::stable_sort(order, std::greater(), [&](int dim) { return example.strides[dim]; });
  return order;
}

std::optional<DimOrder> dense_order(const Example& example) {
  if (lies_in(example, {})) return DimOrder();
  const DimOrder order = by_falling_stride(example);
  return lies_in(example, order) ? std::optional(order) : std::nullopt;
}

/// Strides for any sizes that have a gap, or repeat an element, wherever the example's do.
Strided with_the_same_gaps(const Example& example, const Shape& shape) {
  Strided strided = dense(shape, {});
  int64_t traced_reach = 1;
  Expr reach = 1;
  for (const int dim : by_falling_stride(example) | std::views::reverse) {
    const int64_t traced = example.strides[dim];
    if (traced == 0 || example.sizes[dim] <= 1) {
      strided.strides[dim] = 0;
      continue;
    }
    strided.strides[dim] = traced == traced_reach ? reach : 2 * reach;
    reach = strided.strides[dim] * shape[dim];
    traced_reach = traced * example.sizes[dim];
  }
  return strided;
}

/// Nothing where the example does not settle the strides at all sizes.
std::optional<Allocation> as_recorded(const Example* example, const Shape& shape) {
  if (example == nullptr || example->sizes.size() != shape.size()) return std::nullopt;
  const std::optional<DimOrder> order = dense_order(*example);
  if (shape == Shape(example->sizes.begin(), example->sizes.end())) {
    Strided strided = dense(shape, {}, example->offset);
    strided.strides.assign(example->strides.begin(), example->strides.end());
    if (!order) {
      strided.storage_end = strided.offset + 1;
      for (size_t d = 0; d < shape.size(); ++d) {
        strided.storage_end = strided.storage_end + (shape[d] - 1) * strided.strides[d];
      }
    }
    return Allocation{strided, order};
  }
  for (size_t d = 0; d < shape.size(); ++d) {
    // The stride of a dimension with one element says nothing about its place.
    if (example->sizes[d] <= 1 && shape[d].range().max > 1) return std::nullopt;
  }
  if (!order) return Allocation{with_the_same_gaps(*example, shape), order, Trust::gaps_only};
  return Allocation{dense(shape, *order, example->offset), order};
}

/// Whether the result is contiguous by the rule that most operators keep.
bool follows_contiguous_operands(Call& call, const std::vector<TensorRef>& operands) {
  Scope& scope = call.scope();
  return !is_among(call, maybe_permuted) && std::ranges::all_of(operands, [&](TensorRef x) {
    return scope.allocation(x).trust == Trust::known &&
           proven(is_dense(scope.shape(x), scope.strided(x).strides, {}));
  });
}

bool is_traced_exactly(const Call& call, const Example* result) {
  if (!is_among(call, traced_inexactly)) return true;
  bool all_contiguous = true;
  bool all_channels_last = result != nullptr && is_channels_last(*result);
  for (const aten::ValueId id : references(call.node())) {
    const Example* operand = call.scope().example(id);
    if (operand == nullptr || operand->sizes.size() < 2) continue;
    all_contiguous = all_contiguous && lies_in(*operand, {});
    all_channels_last = all_channels_last && is_channels_last(*operand);
  }
  return all_contiguous || all_channels_last;
}

/// The memory format that a call asks for, unless that is to preserve the argument's.
std::string format_of(Call& call) {
  const std::string format = call.text("memory_format", "");
  return format.starts_with("preserve") ? "" : format;
}

const Example* example_of_result(const Call& call, size_t result) {
  const std::vector<aten::ValueId>& outputs = call.node().outputs;
  return result < outputs.size() ? call.scope().example(outputs[result]) : nullptr;
}

}  // namespace

Allocation contiguous(const Shape& shape, int64_t offset) {
  return {dense(shape, {}, offset), DimOrder()};
}

Allocation allocation_of_input(const Example* example, const Shape& shape) {
  if (auto recorded = as_recorded(example, shape)) return *recorded;
  Allocation allocation = contiguous(shape);
  if (example != nullptr && !lies_in(*example, {})) allocation.trust = Trust::unknown;
  return allocation;
}

Allocation allocation_of_result(Call& call, size_t result, const Shape& shape, bool pairs) {
  if (const std::string format = format_of(call); !format.empty()) {
    DimOrder order = order_of_format(format, static_cast<int>(shape.size()) - int{pairs});
    if (pairs) order = order_of_pairs(order);
    return {dense(shape, order), order};
  }
  if (is_among(call, always_contiguous)) return contiguous(shape);

  Scope& scope = call.scope();
  std::vector<TensorRef> operands;
  for (const aten::ValueId id : references(call.node())) {
    const auto* tensor = std::get_if<TensorRef>(&scope.slot(id));
    if (tensor != nullptr && scope.shape(*tensor).size() > 1) operands.push_back(*tensor);
  }
  const Example* example = example_of_result(call, result);
  const std::optional<Allocation> recorded = as_recorded(example, shape);
  Allocation allocation = recorded.value_or(contiguous(shape));
  if (!recorded && example != nullptr && !lies_in(*example, {})) allocation.trust = Trust::unknown;
  if (shape.size() < 2) return allocation;

  if (!recorded && !follows_contiguous_operands(call, operands)) allocation.trust = Trust::unknown;
  const auto misrecorded = [&](TensorRef x) {
    return scope.allocation(x).trust == Trust::misrecorded;
  };
  if (!is_traced_exactly(call, example) || std::ranges::any_of(operands, misrecorded)) {
    allocation.trust = Trust::misrecorded;
  }
  allocation.operands = std::move(operands);
  return allocation;
}

bool changes_device_or_format(Call& call) {
  const Example* before = call.example("self");
  const Example* after = example_of_result(call, 0);
  if (before != nullptr && after != nullptr && before->device != after->device) return true;
  const std::string format = format_of(call);
  if (format.empty()) return false;
  Example elements = before != nullptr ? *before : Example();
  if (is_complex(call, "self") && !elements.sizes.empty()) elements.sizes.pop_back();
  return format.starts_with("channels_last") != suggests_channels_last(elements);
}

}  // namespace pumice::ops
