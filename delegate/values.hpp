#pragma once

#include <executorch/runtime/core/evalue.h>

#include "formats/pte/delegate.hpp"
#include "pumice/tensor.hpp"

// Between ExecuTorch's values and Pumice's tensors.
namespace pumice::delegate {

using executorch::runtime::EValue;

formats::pte::DelegateArgument describe(const EValue& value);

/// Borrows the value's memory. A number becomes a tensor of rank 0.
Tensor to_tensor(const EValue& value);

/// Resizes the value to a host tensor of its dtype, and copies that into it.
void assign(EValue& value, const Tensor& tensor);

}  // namespace pumice::delegate
