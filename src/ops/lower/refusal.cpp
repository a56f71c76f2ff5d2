#include "ops/lower/table.hpp"

namespace pumice::ops {

void add_refusal(Table& table) {
  table.refuse("aten.poisson aten.binomial aten._standard_gamma aten._sample_dirichlet",
               "Pumice cannot draw from this distribution");
  table.refuse(
      "aten.nonzero aten.nonzero_numpy aten.argwhere aten.bincount aten._unique "
      "aten._unique2 aten.unique_dim aten.unique_consecutive aten.unique_dim_consecutive "
      "aten._pack_padded_sequence torchvision.nms",
      "its size depends on the data");
  table.refuse("aten.resize aten.resize_as", "it changes a tensor's storage; reshape or slice it");
  table.refuse("aten.sym_is_contiguous", "Pumice chooses its own layouts");
}

}  // namespace pumice::ops
