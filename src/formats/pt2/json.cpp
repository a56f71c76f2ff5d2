#include "formats/pt2/json.hpp"

#include <istream>
#include <limits>
#include <new>

#include "formats/binary.hpp"
#include "formats/limits.hpp"
#include "ir/fail.hpp"

namespace pumice::formats::pt2 {
namespace {

/// A pass of its own: the parser's callback could count too, but takes quadratic time on arrays.
void check_limits(std::string_view text, std::string_view what) {
  int64_t depth = 0;
  size_t values = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if (c == '[' || c == '{' || c == ',') {
      if (c != ',' && ++depth > limits::nesting) {
        fail<FormatError>("{} is over the limit of {} levels of nesting", what, limits::nesting);
      }
      if (++values > limits::json_values) {
        fail<FormatError>("{} is over the limit of {} values", what, limits::json_values);
      }
    }
  }
}

class TextBuffer : public std::streambuf {
 public:
  explicit TextBuffer(std::string_view text) {
    char* first = const_cast<char*>(text.data());
    setg(first, first, first + text.size());
  }
};

[[noreturn]] void reject(const Json& json, std::string_view expected) {
  fail<FormatError>("the graph is damaged: {} stands where {} belongs",
                    json.is_primitive() ? printable(json.dump()) : json.type_name(), expected);
}

}  // namespace

Json parse_json(std::string_view text, std::string_view what) {
  check_limits(text, what);
  // On failure, Json::parse would destroy its half-built result, which allocates. Reading from a
  // stream leaves that result to us, to `dismantle`.
  TextBuffer buffer(text);
  std::istream stream(&buffer);
  Json json;
  try {
    stream >> json;
  } catch (const Json::exception& error) {
    dismantle(json);
    fail<FormatError>("{} is damaged: {}", what, printable(error.what()));
  } catch (const std::bad_alloc&) {
    dismantle(json);
    throw;
  }
  if (!(stream >> std::ws).eof())
    fail<FormatError>("{} is damaged: it goes on after its end", what);
  return json;
}

void dismantle(Json& json) noexcept {
  if (auto* items = json.get_ptr<Json::array_t*>()) {
    for (Json& item : *items) dismantle(item);
    items->clear();
  } else if (auto* members = json.get_ptr<Json::object_t*>()) {
    for (auto& [key, value] : *members) dismantle(value);
    members->clear();
  }
}

Choice choice_of(const Json& json) {
  if (!json.is_object() || json.size() != 1) reject(json, "an object with one member");
  const auto& [kind, value] = *json.get_ref<const Json::object_t&>().begin();
  return {kind, value};
}

const std::string& text_of(const Json& json) {
  if (!json.is_string()) reject(json, "a string");
  return json.get_ref<const std::string&>();
}

const Json::array_t& items_of(const Json& json) {
  if (!json.is_array()) reject(json, "a list");
  return json.get_ref<const Json::array_t&>();
}

int64_t integer_of(const Json& json) {
  if (!json.is_number_integer() ||
      (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX)) {
    reject(json, "a 64-bit integer");
  }
  return json.get<int64_t>();
}

double real_of(const Json& json) {
  using Double = std::numeric_limits<double>;
  if (json.is_number()) return json.get<double>();
  if (json == "Infinity") return Double::infinity();
  if (json == "-Infinity") return -Double::infinity();
  if (json == "NaN") return Double::quiet_NaN();
  reject(json, "a number");
}

const Json& optional(const Json& object, std::string_view key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

std::string_view dtype_name(int64_t code) {
  static const std::map<int64_t, std::string_view> names = {{1, "uint8"},
                                                            {2, "int8"},
                                                            {3, "int16"},
                                                            {4, "int32"},
                                                            {5, "int64"},
                                                            {6, "float16"},
                                                            {7, "float32"},
                                                            {8, "float64"},
                                                            {9, "complex32"},
                                                            {10, "complex64"},
                                                            {11, "complex128"},
                                                            {12, "bool"},
                                                            {13, "bfloat16"},
                                                            {28, "uint16"},
                                                            {29, "float8_e4m3fn"},
                                                            {30, "float8_e5m2"},
                                                            {31, "float8_e4m3fnuz"},
                                                            {32, "float8_e5m2fnuz"},
                                                            {33, "float8_e8m0fnu"},
                                                            {34, "uint32"},
                                                            {35, "uint64"}};
  const auto found = names.find(code);
  return found == names.end() ? "" : found->second;
}

DType dtype_of(const Json& scalar_type, std::string_view what) {
  const int64_t code = integer_of(scalar_type);
  const std::string_view name = dtype_name(code);
  if (name.empty()) fail<UnsupportedError>("{} has the unknown dtype {}", what, code);
  if (const auto dtype = dtype_named(name)) return *dtype;
  fail<UnsupportedError>("{} has dtype {}, which is not supported", what, name);
}

DType dense_dtype_of(const Json& meta, std::string_view what) {
  constexpr int64_t strided = 7;
  if (integer_of(meta.at("layout")) != strided) {
    fail<UnsupportedError>("{} is a sparse or MKL-DNN tensor; call to_dense() before exporting",
                           what);
  }
  return dtype_of(meta.at("dtype"), what);
}

}  // namespace pumice::formats::pt2
