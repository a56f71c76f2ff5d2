#include "ops/lower/table.hpp"

namespace pumice::ops {

void add_refusal(Table& table) {
  table.refuse("aten.poisson aten.binomial", "Pumice cannot draw from this distribution");
  table.refuse("aten._pack_padded_sequence", "pad the sequences, and mask their ends");
  table.refuse("aten.resize aten.resize_as", "it changes a tensor's storage; reshape or slice it");
  table.refuse("aten.sym_is_contiguous", "Pumice chooses its own layouts");
}

}  // namespace pumice::ops
