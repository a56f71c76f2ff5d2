#pragma once

#include "formats/builder.hpp"
#include "formats/pt2/json.hpp"

// PyTorch hardly computes in float8: it moves such tensors, and converts them. So the graph keeps
// their bytes as uint8, and decodes those wherever a call needs their values.
namespace pumice::formats::pt2 {

/// The name of a TensorMeta's or a ScalarType's dtype if that is a float8, and else empty.
std::string_view float8_name(const Json& meta_or_type);

/// The same for a tensor of `graph`.
std::string_view float8_name(const Json& graph, const std::string& tensor);

/// The dtype in which the graph keeps the dense tensor of this TensorMeta.
DType stored_dtype_of(const Json& meta, std::string_view what);

/// Adapts `node`, which was read from `json`, a node of `graph`, to its float8 operands and
/// results.
void adapt_to_float8(GraphBuilder& builder, const Json& graph, const Json& json, aten::Node& node);

}  // namespace pumice::formats::pt2
