#pragma once

#include <optional>

#include "ops/lower/call.hpp"
#include "ops/lower/view.hpp"

// Pumice chooses its own layouts. PyTorch's strides are followed only because they decide whether
// `reshape` and `contiguous` alias, and what `as_strided` reads.
namespace pumice::ops {

enum class Answer { no, yes, unknown };

Strided dense(const Shape& shape);
Answer is_contiguous(const Shape& shape, const std::optional<Strided>& strided);

/// Whether the view of a base that has this shape and these strides shares its memory.
Answer shares_memory(const View& view, const Shape& shape, const std::optional<Strided>& strided);

/// The strides of such a view, if it does.
std::optional<Strided> strides_of(const View& view, const Shape& shape,
                                  const std::optional<Strided>& strided);

}  // namespace pumice::ops
