#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "commands.hpp"
#include "inputs.hpp"
#include "report.hpp"
#include "runtime/internal.hpp"

namespace pumice::cli {
namespace {

constexpr int64_t values_shown = 6;

float from_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  float size =
      std::ldexp(static_cast<float>(exponent ? 1024 + fraction : 2 * fraction), exponent - 25);
  if (exponent == 31) size = fraction ? NAN : INFINITY;
  return bits >> 15 ? -size : size;
}

std::string element_text(const Tensor& tensor, int64_t index) {
  const auto at = [&]<class T>(T) { return static_cast<const T*>(tensor.data())[index]; };
  const auto real = [](double value) { return fmt::format("{:.5g}", value); };
  switch (tensor.dtype()) {
    case DType::float64:
      return real(at(double{}));
    case DType::float32:
      return real(at(float{}));
    case DType::float16:
      return real(from_half(at(uint16_t{})));
    case DType::bfloat16:
      return real(std::bit_cast<float>(uint32_t{at(uint16_t{})} << 16));
    case DType::int64:
      return std::to_string(at(int64_t{}));
    case DType::int32:
      return std::to_string(at(int32_t{}));
    case DType::int16:
      return std::to_string(at(int16_t{}));
    case DType::int8:
      return std::to_string(at(int8_t{}));
    case DType::uint8:
      return std::to_string(at(uint8_t{}));
    case DType::boolean:
      break;
  }
  return at(uint8_t{}) ? "true" : "false";
}

std::string first_values(const Tensor& tensor) {
  std::vector<std::string> values;
  for (int64_t i = 0; i < std::min(tensor.elements(), values_shown); ++i) {
    values.push_back(element_text(tensor, i));
  }
  if (tensor.elements() > values_shown) values.emplace_back("...");
  return fmt::format("{}", fmt::join(values, " "));
}

}  // namespace

void run(const Request& request) {
  const Model model = Model::load(request.model, request.options);
  std::vector<internal::NamedTensor> outputs;
  for (const Tensor& tensor : model.run(gather_inputs(model, request.inputs, Missing::refuse))) {
    outputs.push_back({model.outputs()[outputs.size()].name, tensor});
  }
  if (!request.output.empty()) internal::write_tensors(request.output, outputs);

  Json list = Json::array();
  std::vector<Row> rows;
  for (const auto& [name, tensor] : outputs) {
    const std::string dtype(name_of(tensor.dtype()));
    list.push_back({{"name", name}, {"dtype", dtype}, {"shape", tensor.shape()}});
    rows.push_back({name, dtype, fmt::format("{}", tensor.shape()), first_values(tensor)});
  }
  if (request.json) return print_json({{"outputs", list}});
  print_table(rows, "<<<<");
}

}  // namespace pumice::cli
