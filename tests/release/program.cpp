// A C++ program of release 0.1.0. It names every class, member and enumerator.
// It takes the paths of total.pt2, whose answers are in answers.npz too, and of custom.pt2.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <pumice/api.hpp>
#include <pumice/device.hpp>
#include <pumice/dtype.hpp>
#include <pumice/error.hpp>
#include <pumice/model.hpp>
#include <pumice/options.hpp>
#include <pumice/pumice.hpp>
#include <pumice/tensor.hpp>
#include <type_traits>

#define CHECK(...) check((__VA_ARGS__), #__VA_ARGS__, __LINE__)

namespace {

using namespace pumice;

static_assert(std::is_base_of_v<std::runtime_error, Error>);
static_assert(std::is_base_of_v<Error, FormatError> && std::is_base_of_v<Error, UnsupportedError>);
static_assert(std::is_base_of_v<Error, InputError> && std::is_base_of_v<Error, DeviceError>);

void check(bool holds, const char* text, int line) {
  if (holds) return;
  std::fprintf(stderr, "line %d: %s\n", line, text);
  std::exit(1);
}

template <class Kind>
bool throws(const auto& work) {
  try {
    work();
  } catch (const Kind&) {
    return true;
  }
  return false;
}

std::string names(auto... values) { return ((std::string(name_of(values)) + ' ') + ...); }

std::vector<float> floats(const Tensor& tensor) {
  const auto* first = static_cast<const float*>(tensor.data());
  return {first, first + tensor.elements()};
}

void check_enumerations() {
  using enum DType;
  CHECK(names(float32, float16, bfloat16, float64, int64, int32, int16, int8, uint8, boolean) ==
        "float32 float16 bfloat16 float64 int64 int32 int16 int8 uint8 bool ");
  CHECK(size_of(bfloat16) == 2 && size_of(int64) == 8);
  CHECK(names(Precision::model, Precision::fp16) == "model fp16 ");
  CHECK(names(Storage::automatic, Storage::buffer, Storage::texture) == "auto buffer texture ");
  CHECK(names(Packing::automatic, Packing::width, Packing::height, Packing::channels) ==
        "auto width height channels ");
  CHECK(names(Tier::automatic, Tier::baseline, Tier::subgroup, Tier::matrix, Tier::matrix2) ==
        "auto baseline subgroup matrix matrix2 ");
  CHECK(Tier::baseline < Tier::subgroup && Tier::subgroup < Tier::matrix);
  CHECK(names(Limits::device, Limits::minimum) == "device minimum ");
  CHECK(names(DeviceKind::discrete, DeviceKind::integrated, DeviceKind::other,
              DeviceKind::software) == "discrete integrated other software ");
}

void check_devices() {
  const Device best = Device::select();
  const std::vector<Device> all = Device::list();
  CHECK(all.at(best.index).name == best.name && all.at(best.index).kind == best.kind);
  CHECK(Device::select(std::to_string(best.index)).driver == best.driver);
  CHECK(best.vulkan_version.starts_with("1.") && best.memory_bytes > 0);
  CHECK(best.tier >= Tier::baseline);
  CHECK(throws<InputError>([] { Device::select("no such device"); }));
}

// Both ways of initialising an aggregate depend on the order of its fields.
Options make_options() {
  const Options by_position{"",
                            Precision::fp16,
                            Storage::buffer,
                            Packing::width,
                            Tier::matrix2,
                            Limits::device,
                            false,
                            "",
                            std::filesystem::path()};
  Options options{.device = "auto",
                  .precision = by_position.precision,
                  .storage = by_position.storage,
                  .packing = by_position.packing,
                  .tier = by_position.tier,
                  .limits = by_position.limits,
                  .fuse = by_position.fuse,
                  .method = by_position.method,
                  .shaders = by_position.shaders};
  options.set("storage", "auto");
  options.set("fuse", "on");
  CHECK(options.storage == Storage::automatic && options.fuse);
  CHECK(throws<InputError>([&] { options.set("precision", "fp3"); }));
  return options;
}

void check_ports(const Model& model) {
  const std::vector<TensorInfo>& inputs = model.inputs();
  CHECK(inputs.size() == 2 && inputs[0].name == "x" && inputs[0].dtype == DType::float32);
  const Extent rows = inputs[0].shape.at(0);
  const Extent columns = inputs[0].shape.at(1);
  CHECK(rows.min == 0 && rows.max == std::optional<int64_t>(8) && rows.symbol == "s0");
  CHECK(columns.min == 2 && columns.max.value() == 2 && columns.symbol.empty());
  CHECK(!inputs[0].is_number && model.outputs().at(1).is_number);
  CHECK(model.describe().find("\"kernels\"") != std::string::npos);
}

void check_calls(const Model& model) {
  const std::vector<float> first = {16, 31, 20, 35, 24, 39};
  const std::vector<float> second = {22, 40, 26, 44, 30, 48};
  const auto rows = std::make_shared<std::vector<float>>(std::vector<float>{0, 1, 2, 3, 4, 5});
  Tensor x = Tensor::borrow(DType::float32, {3, 2}, rows->data(), rows);
  CHECK(x.dtype() == DType::float32 && x.shape() == std::vector<int64_t>{3, 2} && x.bytes() == 24);
  CHECK(!x.resident() && !x.device().has_value() && x.data() == rows->data());
  CHECK(throws<InputError>([&] { x.mutable_data(); }));
  Tensor step(DType::int64, {});
  *static_cast<int64_t*>(step.mutable_data()) = 2;

  const std::vector<Tensor> outputs = model.run({x, step});
  CHECK(throws<InputError>([&] { model.run({x}); }));
  const Model copy = model;
  CHECK(floats(copy.run({x}, {{"step", step}}).at(0)) == second);
  CHECK(floats(outputs.at(0)) == first && *static_cast<const int64_t*>(outputs.at(1).data()) == 5);

  model.reset();
  const Tensor resident = Tensor::borrow(DType::float32, {3, 2}, rows->data()).to(model.device());
  const Tensor result = model.run({}, {{"x", resident}, {"step", step}}).at(0);
  CHECK(result.resident() && result.device()->index == model.device().index);
  CHECK(throws<InputError>([&] { result.data(); }));
  CHECK(floats(result.to_host()) == first);

  const Stats stats = model.stats();
  CHECK(std::min({stats.dispatches, stats.pipelines, stats.recordings}) > 0);
  CHECK(std::min({stats.uniform_bytes, stats.arena_bytes, stats.weight_bytes}) >= 0);
}

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc == 3);
  check_enumerations();
  check_devices();
  // An overload of `load` for bytes must leave each of these ways to name a file unambiguous.
  CHECK(throws<FormatError>([] { Model::load("missing.pt2"); }));
  CHECK(throws<FormatError>([] { Model::load(std::string("missing.pt2"), {}); }));
  CHECK(throws<FormatError>([] { Model::load(std::string_view("missing.pt2")); }));
  CHECK(throws<UnsupportedError>([&] { Model::load(std::filesystem::path(argv[2])); }));
  const Model model = Model::load(argv[1], make_options());
  check_ports(model);
  check_calls(model);
}
