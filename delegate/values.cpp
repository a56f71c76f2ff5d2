#include "values.hpp"

#include <executorch/runtime/core/exec_aten/util/tensor_util.h>

#include <fmt/ranges.h>

#include <cstring>

#include "formats/pte/values.hpp"
#include "ir/fail.hpp"

namespace pumice::delegate {
namespace {

DType dtype_of(const executorch::aten::Tensor& tensor) {
  return formats::pte::dtype_of(static_cast<int64_t>(tensor.scalar_type()));
}

std::vector<int64_t> sizes_of(const executorch::aten::Tensor& tensor) {
  return {tensor.sizes().begin(), tensor.sizes().end()};
}

/// The elements of a tensor, which must be in row-major order.
void* memory_of(const executorch::aten::Tensor& tensor) {
  int64_t stride = 1;
  for (auto d = tensor.dim(); d-- > 0 && tensor.numel() > 0; stride *= tensor.size(d)) {
    if (tensor.size(d) > 1 && tensor.strides()[d] != stride) {
      fail<UnsupportedError>("a tensor is not contiguous; export the model without channels_last");
    }
  }
  if (tensor.numel() > 0 && tensor.const_data_ptr() == nullptr) {
    fail<InputError>("a tensor has no memory");
  }
  return tensor.mutable_data_ptr();
}

}  // namespace

formats::pte::DelegateArgument describe(const EValue& value) {
  if (value.isInt()) return {.value = value.toInt()};
  if (!value.isTensor()) fail<UnsupportedError>("an argument is neither a tensor nor an integer");
  const auto& tensor = value.toTensor();
  return {sizes_of(tensor), dtype_of(tensor),
          tensor.shape_dynamism() != executorch::runtime::TensorShapeDynamism::STATIC};
}

Tensor to_tensor(const EValue& value) {
  const formats::pte::DelegateArgument argument = describe(value);
  if (argument.sizes) {
    return Tensor::borrow(argument.dtype, *argument.sizes, memory_of(value.toTensor()));
  }
  Tensor number(DType::int64, {});
  *static_cast<int64_t*>(number.mutable_data()) = argument.value;
  return number;
}

void assign(EValue& value, const Tensor& tensor) {
  const formats::pte::DelegateArgument argument = describe(value);
  if (tensor.dtype() != argument.dtype || (!argument.sizes && tensor.elements() != 1)) {
    fail<FormatError>("a result is not of the type that the program has for it");
  }
  if (!argument.sizes) {
    value = EValue(*static_cast<const int64_t*>(tensor.data()));
    return;
  }
  const std::vector<executorch::aten::SizesType> sizes(tensor.shape().begin(),
                                                       tensor.shape().end());
  const executorch::aten::ArrayRef wanted(sizes.data(), sizes.size());
  if (executorch::runtime::resize_tensor(value.toTensor(), wanted) !=
      executorch::runtime::Error::Ok) {
    fail<InputError>("a result of shape {} does not fit the program's tensor", tensor.shape());
  }
  if (tensor.bytes() > 0) std::memcpy(memory_of(value.toTensor()), tensor.data(), tensor.bytes());
}

}  // namespace pumice::delegate
