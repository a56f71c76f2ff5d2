#include <ranges>

#include "ir/fail.hpp"
#include "ir/symbolic/polynomial.hpp"
#include "ops/lower/scope.hpp"
#include "ops/lower/strides.hpp"

// The part of a Scope that follows PyTorch's strides.
namespace pumice::ops {
namespace {

/// Each reshape that copies at only some sizes multiplies the size of the next one's condition.
constexpr int64_t heaviest_condition = 100'000;

[[noreturn]] void refuse_for_strides(std::string_view reason) {
  fail<UnsupportedError>(
      "the result depends on PyTorch's strides, {}; use "
      "clone(memory_format=torch.contiguous_format) before as_strided, or before reshaping a "
      "tensor "
      "that is then written in place",
      reason);
}

}  // namespace

const Strided& Scope::strided(TensorRef tensor) {
  std::vector<TensorRef> pending;
  for (TensorRef t = tensor; !tensors_[t].strided; t = tensors_[t].base) pending.push_back(t);
  for (const TensorRef t : pending | std::views::reverse) {
    Tensor& view = tensors_[t];
    const Strided& base = *tensors_[view.base].strided;
    view.shared = shares_memory(view.view, shape(view.base), base.strides);
    if (weight(view.shared) > heaviest_condition) {
      refuse_for_strides("which too many reshapes of dynamic sizes decide");
    }
    view.strided = strides_of(view.view, shape(view.base), base, view.shared);
  }
  return *tensors_[tensor].strided;
}

Expr Scope::shares_base(TensorRef tensor) {
  if (tensors_[tensor].base < 0) return 0;
  if (tensors_[tensor].view.sharing != View::Sharing::always) strided(tensor);
  return tensors_[tensor].shared;
}

TensorRef Scope::storage_owner(TensorRef tensor) {
  while (proven(shares_base(tensor))) tensor = tensors_[tensor].base;
  return tensor;
}

std::pair<TensorRef, View> Scope::in_storage_owner(Call& call, TensorRef tensor, const View& view) {
  for (; proven(shares_base(tensor)); tensor = tensors_[tensor].base) {
    if (tensors_[tensor].view.convert)
      refuse_for_strides("which are of another dtype or of a conjugate");
  }
  const bool is_root = tensors_[tensor].base < 0;
  const auto order = is_root ? allocation(tensor).order : tensors_[tensor].view.order;
  if (!order) refuse_for_strides("which leave gaps whose contents the model does not have");
  const Strided owner = strided(tensor);
  call.require(is_dense(shape(tensor), owner.strides, *order),
               "at these sizes PyTorch's strides are not those of the export");
  return {tensor, through_storage(view, shape(tensor), owner, *order)};
}

Strided Scope::exact_strides(Call& call, TensorRef tensor) {
  rely_on_strides(call, tensor);
  const bool is_copy = tensors_[storage_owner(tensor)].base >= 0;
  if (!is_copy && allocation(tensor).trust == Allocation::Trust::gaps_only) {
    refuse_for_strides("which leave gaps of unknown size");
  }
  return strided(tensor);
}

void Scope::rely_on_strides(Call& call, TensorRef tensor) {
  const Allocation::Trust trust = allocation(tensor).trust;
  if (trust == Allocation::Trust::unknown || trust == Allocation::Trust::misrecorded) {
    refuse_for_strides("which the export does not record reliably here");
  }
  // The strides of a view follow exactly from those of its root. But a root's are the example's,
  // and hold only while the tensors that it was computed from lie as they did there.
  std::vector<TensorRef> pending = {memories_[tensors_[tensor].memory].root};
  while (!pending.empty()) {
    const TensorRef t = pending.back();
    pending.pop_back();
    if (std::exchange(tensors_[t].relied_on, true)) continue;
    if (tensors_[t].base < 0) {
      std::ranges::copy(allocation(t).operands, std::back_inserter(pending));
    } else {
      require_traced_strides(call, t);
      pending.push_back(tensors_[t].base);
    }
  }
}

// A reshape that copied in the example may be a permuted view at other sizes, and the reverse.
void Scope::require_traced_strides(Call& call, TensorRef view) {
  if (tensors_[view].view.sharing != View::Sharing::if_strides_allow) return;
  const Expr shared = shares_base(view);
  if (shared.constant()) return;
  const bool was_shared = shared.evaluate(typical_values()) != 0;
  const Expr contiguous = is_dense(shape(view), strided(view).strides, {});
  const bool was_contiguous = contiguous.evaluate(typical_values()) != 0;
  call.require(was_shared && !was_contiguous ? shared : contiguous,
               "at these sizes PyTorch's strides are not those of the export, and the result "
               "depends on them");
}

}  // namespace pumice::ops
