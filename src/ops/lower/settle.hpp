#pragma once

#include "ir/graph/aten.hpp"

namespace pumice::ops {

/// For a graph whose `sizes_are_guessed`: fixes the sizes that its operators allow only one value
/// for, and gives one symbol to those that they require to be equal.
aten::Graph settle_sizes(aten::Graph graph);

}  // namespace pumice::ops
