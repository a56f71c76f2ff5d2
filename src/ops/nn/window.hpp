#pragma once

#include "ops/lower/table.hpp"

// What convolution and pooling share.
namespace pumice::ops {

/// A list argument with one entry for each of `count` spatial dimensions, or one for them all. An
/// absent or empty one is `fallback`. Entries are required to be at least `least`.
Shape per_dimension(Call& call, Call::Name name, int count, int least, const Shape& fallback);

/// Entries `first` up to but not including `last`; by default, to the end.
Shape part_of(const Shape& list, size_t first, size_t last = SIZE_MAX);

}  // namespace pumice::ops
