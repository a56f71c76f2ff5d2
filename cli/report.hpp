#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace pumice::cli {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

/// Names from a model file may be invalid UTF-8, which this replaces.
std::string json_text(const Json& json);
void print_json(const Json& json);

/// `alignment` has a '<' or '>' for each column.
void print_table(const std::vector<Row>& rows, std::string_view alignment);

/// As in "44.6 MiB".
std::string byte_size(int64_t bytes);

}  // namespace pumice::cli
