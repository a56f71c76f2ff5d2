#include <algorithm>
#include <array>
#include <string_view>

#include "fuzz.hpp"

namespace pumice::fuzz {
namespace {

constexpr auto odd_values = std::to_array<std::string_view>({"0",
                                                             "1",
                                                             "-1",
                                                             "2",
                                                             "17",
                                                             "2147483648",
                                                             "1099511627776",
                                                             "-1099511627776",
                                                             "9223372036854775807",
                                                             "-9223372036854775808",
                                                             "18446744073709551615",
                                                             "1e308",
                                                             "null",
                                                             "true",
                                                             "false",
                                                             "[]",
                                                             "{}",
                                                             "\"\"",
                                                             "\"NaN\"",
                                                             R"({"as_none": true})",
                                                             R"({"as_ints": []})",
                                                             R"({"as_tensors": []})",
                                                             R"({"as_complex": {}})",
                                                             R"({"as_float": "-Infinity"})"});

/// Where the JSON value that starts at `start` ends.
size_t end_of_value(std::string_view json, size_t start) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = start; i < json.size(); ++i) {
    const char c = json[i];
    if (in_string && c == '\\') {
      ++i;
    } else if (c == '"') {
      in_string = !in_string;
    } else if (!in_string && (c == '[' || c == '{')) {
      ++depth;
    } else if (!in_string && (c == ']' || c == '}' || c == ',')) {
      if (depth == 0) return i;
      if (c != ',') --depth;
    }
  }
  return json.size();
}

/// Where the first value after `marker` starts, from a random place on.
size_t find_value(std::string_view json, std::string_view marker, std::minstd_rand& random) {
  size_t at = json.find(marker, random() % json.size());
  if (at == std::string_view::npos) at = json.find(marker);
  return at == std::string_view::npos ? 0 : at + marker.size();
}

}  // namespace

void mutate_json(std::string& json, std::minstd_rand& random) {
  const bool is_item = random() % 4 == 0;
  const size_t start = find_value(json, is_item ? "[" : "\": ", random);
  const size_t size = end_of_value(json, start) - start;
  const auto value_after = [&](std::string_view marker) {
    const size_t other = find_value(json, marker, random);
    return json.substr(other, end_of_value(json, other) - other);
  };
  std::string value = json.substr(start, size);
  switch (random() % 6) {
    case 0:
      value = odd_values[random() % odd_values.size()];
      break;
    case 1:
      value = value_after("\": ");
      break;
    case 2:
    case 3: {  // Another value of the same key is nearly always of the right type.
      const size_t lead = std::min<size_t>(start, 8);
      value = value_after(json.substr(start - lead, lead));
      break;
    }
    case 4:
      if (is_item) {
        value += ", " + value;
        break;
      }
      [[fallthrough]];
    default:
      mutate_bytes(value);
  }
  json.replace(start, size, value);
}

}  // namespace pumice::fuzz
