#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/binary.hpp"
#include "formats/pt2/json.hpp"
#include "ir/fail.hpp"

// Strict access to the JSON of both files. What is wrong throws Json::exception or Damage, which
// `read_text` turns into a FormatError that names the file.
namespace pumice::text {

using formats::pt2::Json;
using formats::pt2::optional;

using Id = int32_t;
constexpr Id no_id = -1;

namespace limits {
constexpr Id ids = 1 << 22;
/// In one list of steps or of edits.
constexpr size_t steps = 64;
constexpr size_t token_bytes = 4096;
constexpr size_t text_bytes = size_t{64} << 20;
}  // namespace limits

class Damage : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline const std::string& string_of(const Json& json) { return json.get_ref<const std::string&>(); }
inline const Json::array_t& list_of(const Json& json) {
  return json.get_ref<const Json::array_t&>();
}

inline const Json::array_t& steps_of(const Json& json) {
  if (json.size() > limits::steps) fail<Damage>("it is over the limit of {} steps", limits::steps);
  return list_of(json);
}

/// False if the member is absent.
inline bool flag(const Json& object, std::string_view key) {
  const Json& value = optional(object, key);
  return !value.is_null() && value.get<bool>();
}

inline Id id_of(const Json& json) {
  if (!json.is_number_unsigned() || json.get<uint64_t>() >= limits::ids) {
    fail<Damage>("an id must be an integer from 0 to {}", limits::ids - 1);
  }
  return json.get<Id>();
}

inline Id optional_id_of(const Json& json) { return json.is_null() ? no_id : id_of(json); }

inline std::vector<int64_t> ids_of(const Json& json) {
  std::vector<int64_t> ids;
  for (const Json& id : list_of(json)) ids.push_back(id_of(id));
  return ids;
}

[[noreturn]] inline void reject_word(std::string_view what, std::string_view word) {
  fail<Damage>("'{}' is no {}", formats::printable(word), what);
}

}  // namespace pumice::text
