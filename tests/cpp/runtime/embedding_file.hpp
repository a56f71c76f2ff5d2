#pragma once

#include <algorithm>

#include "pumice/pumice.hpp"

// The methods of tests/data/make_embedding.py, and tensors for them.
namespace pumice::embedding {

constexpr const char* file = PUMICE_TEST_DATA "/embedding.pt2";
/// Twice this is beyond fp16.
constexpr float large_gain = 65536;

inline Model method(const char* name, Options options = {}) {
  options.method = name;
  return Model::load(file, options);
}

inline Tensor full(const std::vector<int64_t>& shape, float value) {
  Tensor tensor(DType::float32, shape);
  std::fill_n(static_cast<float*>(tensor.mutable_data()), tensor.elements(), value);
  return tensor;
}

inline Tensor id(int64_t value) {
  Tensor tensor(DType::int64, {1});
  *static_cast<int64_t*>(tensor.mutable_data()) = value;
  return tensor;
}

inline std::vector<float> floats(const Tensor& tensor) {
  const Tensor host = tensor.to_host();
  const auto* first = static_cast<const float*>(host.data());
  return {first, first + host.elements()};
}

}  // namespace pumice::embedding
