#include <fmt/ranges.h>

#include <algorithm>

#include "commands.hpp"
#include "inputs.hpp"
#include "ir/dtype.hpp"
#include "ir/fail.hpp"
#include "report.hpp"
#include "runtime/device/convert.hpp"
#include "runtime/internal.hpp"

namespace pumice::cli {
namespace {

constexpr int64_t values_shown = 6;

std::string element_text(const Tensor& tensor, int64_t index) {
  if (is_complex(tensor.dtype())) {
    const auto part = [&](int which) {
      return runtime::read_float(tensor.data(), part_type(tensor.dtype()), 2 * index + which);
    };
    return fmt::format("{:.5g}{:+.5g}j", part(0), part(1));
  }
  if (is_float(tensor.dtype())) {
    return fmt::format("{:.5g}", runtime::read_float(tensor.data(), tensor.dtype(), index));
  }
  const int64_t value = runtime::read_integer(tensor.data(), tensor.dtype(), index);
  return tensor.dtype() == DType::boolean ? fmt::format("{}", value != 0) : std::to_string(value);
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
  const bool to_npy = request.output.ends_with(".npy");
  if (to_npy && model.outputs().size() != 1) {
    fail<InputError>(
        "the model has {} outputs, but an .npy file holds one array; name an .npz file",
        model.outputs().size());
  }
  std::vector<internal::NamedTensor> outputs;
  for (const Tensor& tensor : model.run(gather_inputs(model, request.inputs, Missing::refuse))) {
    outputs.push_back({model.outputs()[outputs.size()].name, tensor});
  }
  if (to_npy) {
    internal::write_tensor(request.output, outputs.front().tensor);
  } else if (!request.output.empty()) {
    internal::write_tensors(request.output, outputs);
  }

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
