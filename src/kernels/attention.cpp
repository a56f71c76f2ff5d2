#include "ir/fail.hpp"
#include "kernels/context.hpp"

namespace pumice::kernels {

void add_attention(const Context&, const Node&, TensorId) {
  fail<UnsupportedError>("no kernel takes this attention");
}

}  // namespace pumice::kernels
