#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "ir/dtype.hpp"

// Strict access to the JSON of PyTorch's export schema. A missing key or a wrong type throws
// Json::exception, which pt2::read turns into a FormatError.
namespace pumice::formats::pt2 {

using Json = nlohmann::json;

/// Parses within the limits on size and nesting, which bound every recursion over the result.
Json parse_json(std::string_view text, std::string_view what);

/// Empties what `parse_json` made. Json's own destructor allocates, and so would end the process
/// just when a file has used up all memory.
void dismantle(Json& json) noexcept;

/// The schema writes a union as an object with one member.
struct Choice {
  const std::string& kind;
  const Json& value;
};
Choice choice_of(const Json& json);

const std::string& text_of(const Json& json);
const Json::array_t& items_of(const Json& json);
int64_t integer_of(const Json& json);
double real_of(const Json& json);
/// Null if the member is absent.
const Json& optional(const Json& object, std::string_view key);

/// PyTorch's name for a ScalarType, or empty for an unknown one.
std::string_view dtype_name(int64_t code);
/// Throws UnsupportedError, naming `what`, for a ScalarType that Pumice lacks.
DType dtype_of(const Json& scalar_type, std::string_view what);
/// The dtype of a TensorMeta, which must be of a dense tensor.
DType dense_dtype_of(const Json& meta, std::string_view what);

}  // namespace pumice::formats::pt2
