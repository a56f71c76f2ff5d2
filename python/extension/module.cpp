#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "call.hpp"
#include "generator.hpp"
#include "gil.hpp"
#include "ir/fail.hpp"
#include "loading.hpp"
#include "pending_call.hpp"
#include "runtime/internal.hpp"
#include "snapshot.hpp"
#include "text.hpp"
#include "tokenizer.hpp"

namespace pumice::python {
namespace {

using namespace nb::literals;

void load_model(Model* self, nb::handle file, const nb::kwargs& given) {
  const Options options = parse_options(given);
  const ModelSource source(file);
  const auto load = [&](const auto& from) { return Model::load(from, options); };
  new (self) Model(with_warnings([&] { return source.visit(load); }));
}

nb::dict load_methods(nb::handle file, const nb::kwargs& given) {
  const Options options = parse_options(given);
  const ModelSource source(file);
  const auto load = [&](const auto& from) { return Model::load_methods(from, options); };
  const auto models = with_warnings([&] { return source.visit(load); });
  nb::dict methods;
  for (const auto& [name, model] : models) {
    methods[readable(name)] = nb::cast(model, nb::rv_policy::copy);
  }
  return methods;
}

nb::dict get_state(const Model& model) {
  nb::dict state;
  for (const auto& [name, tensor] : without_gil([&] { return model.state(); })) {
    state[readable(name)] = to_python(tensor, Kind::numpy);
  }
  return state;
}

void set_state(const Model& model, nb::handle given) {
  if (!nb::hasattr(given, "items")) {
    fail<InputError>("the state must be a dict of arrays, not a {}", nb::inst_name(given).c_str());
  }
  Borrower borrower;
  std::map<std::string, Tensor> state;
  for (nb::handle item : given.attr("items")()) {
    const std::string name = text_of(item[0]);
    state.emplace(name, borrower.borrow(item[1], name));
  }
  without_gil([&] { model.set_state(state); });
}

Tensor make_resident(nb::handle array, nb::handle device) {
  Borrower borrower;
  const Tensor tensor = borrower.borrow(array, "x");
  const std::string which = device.is_none() ? "" : text_of(device);
  return without_gil([&] { return tensor.to(Device::select(which)); });
}

nb::object download(const Tensor& tensor) {
  return to_python(without_gil([&] { return tensor.to_host(); }), Kind::numpy);
}

// NumPy's `__array__` protocol.
nb::object as_array(const Tensor& tensor, nb::handle dtype, nb::handle copy) {
  if (!copy.is_none() && !nb::bool_(copy)) {
    throw nb::value_error("a pumice.Tensor is on the GPU, so it is no array without a copy");
  }
  const nb::object array = download(tensor);
  return dtype.is_none() ? array : array.attr("astype")(dtype, "copy"_a = false);
}

nb::tuple shape_of(const Tensor& tensor) { return nb::tuple(nb::cast(tensor.shape())); }

nb::tuple shape_of(const TensorInfo& info) {
  nb::list sizes;
  for (const Extent& size : info.shape) {
    const bool fixed = size.symbol.empty() && size.max == size.min;
    sizes.append(fixed ? nb::cast(size.min) : nb::cast(size, nb::rv_policy::copy));
  }
  return nb::tuple(sizes);
}

nb::list profile_kernels(const Model& model, const nb::args& inputs) {
  const Arguments arguments(model, inputs, nb::steal<nb::kwargs>(PyDict_New()));
  nb::list kernels;
  const auto rows = without_gil([&] { return internal::profile(model, arguments.positional()); });
  for (const internal::KernelProfile& kernel : rows) {
    nb::list operators;
    for (const internal::SourceNode& node : kernel.sources) operators.append(node.op);
    nb::dict row;
    row["name"] = kernel.name;
    row["shader"] = kernel.shader;
    row["tier"] = name_of(kernel.tier);
    row["operators"] = operators;
    row["module"] = kernel.sources.empty() ? "" : kernel.sources.front().module;
    row["level"] = kernel.level;
    row["groups"] = kernel.groups;
    row["flops"] = kernel.flops;
    row["bytes"] = kernel.bytes;
    row["problem"] = kernel.problem;
    row["candidate"] = kernel.candidate;
    row["candidates"] = kernel.candidates;
    row["work"] = kernel.work;
    row["microseconds"] = kernel.microseconds;
    kernels.append(row);
  }
  return kernels;
}

// Shown under the name by which users import it.
template <class Binding>
Binding publish(Binding binding) {
  binding.attr("__module__") = "pumice";
  return binding;
}

// nanobind's own translation fails on a message that is not UTF-8.
template <class Thrown>
nb::handle bind_error(nb::module_& m, const char* name, nb::handle base) {
  const std::string full_name = fmt::format("pumice.{}", name);
  PyObject* type = PyErr_NewException(full_name.c_str(), base.ptr(), nullptr);
  if (type == nullptr) throw nb::python_error();
  m.attr(name) = nb::handle(type);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* payload) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Thrown& error) {
          PyErr_SetObject(static_cast<PyObject*>(payload), readable(error.what()).ptr());
        }
      },
      type);
  return type;
}

void bind_errors(nb::module_& m) {
  // Translators are tried last to first, so the base comes first.
  const nb::handle base = bind_error<Error>(m, "Error", PyExc_Exception);
  bind_error<FormatError>(m, "FormatError", base);
  bind_error<UnsupportedError>(m, "UnsupportedError", base);
  bind_error<InputError>(m, "InputError", base);
  bind_error<DeviceError>(m, "DeviceError", base);
  bind_error<CancelledError>(m, "CancelledError", base);
}

void bind_descriptions(nb::module_& m) {
  nb::class_<Extent>(m, "Extent", "A dynamic size: its formula, and its range with both ends.")
      .def_ro("symbol", &Extent::symbol)
      .def_ro("min", &Extent::min)
      .def_ro("max", &Extent::max)
      .def("__repr__", &internal::to_string);

  nb::class_<TensorInfo>(m, "TensorInfo", "One input or output of a model.")
      .def_ro("name", &TensorInfo::name)
      .def_prop_ro("dtype", [](const TensorInfo& info) { return name_of(info.dtype); })
      .def_prop_ro("shape", [](const TensorInfo& info) { return shape_of(info); })
      .def("__repr__", [](const TensorInfo& info) {
        return fmt::format("TensorInfo(name='{}', dtype='{}', shape={})", info.name,
                           name_of(info.dtype), nb::repr(shape_of(info)).c_str());
      });

  nb::class_<Stats>(m, "Stats", "A model's counters at one moment.")
      .def_ro("dispatches", &Stats::dispatches)
      .def_ro("pipelines", &Stats::pipelines)
      .def_ro("recordings", &Stats::recordings)
      .def_ro("uniform_bytes", &Stats::uniform_bytes)
      .def_ro("arena_bytes", &Stats::arena_bytes)
      .def_ro("weight_bytes", &Stats::weight_bytes)
      .def("__repr__", [](const Stats& s) {
        return fmt::format(
            "Stats(dispatches={}, pipelines={}, recordings={}, uniform_bytes={}, arena_bytes={}, "
            "weight_bytes={})",
            s.dispatches, s.pipelines, s.recordings, s.uniform_bytes, s.arena_bytes,
            s.weight_bytes);
      });
}

void bind_tensor(nb::module_& m) {
  publish(nb::class_<Tensor>(m, "Tensor", "An array that stays on the GPU; see pumice.tensor."))
      .def_prop_ro("dtype", [](const Tensor& tensor) { return name_of(tensor.dtype()); })
      .def_prop_ro("shape", [](const Tensor& tensor) { return shape_of(tensor); })
      .def("numpy", &download, "A copy on the host. bfloat16 is widened to float32.")
      .def("__array__", &as_array, "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__repr__", [](const Tensor& tensor) {
        return fmt::format("pumice.Tensor(dtype='{}', shape={})", name_of(tensor.dtype()),
                           nb::repr(shape_of(tensor)).c_str());
      });
  m.def("tensor", &make_resident, "x"_a.none(), "device"_a = nb::none(),
        "Copies an array to a device, by default the best one.");
}

void bind_model(nb::module_& m) {
  publish(nb::class_<Model>(m, "Model", "A model that is ready to run; see pumice.load."))
      .def("__init__", &load_model)
      // For a subclass to make its own clone.
      .def(
          "__init__", [](Model* self, const Model& other) { new (self) Model(other); },
          nb::kw_only(), "_same_as"_a)
      .def("__call__",
           [](const Model& model, const nb::args& args, const nb::kwargs& kwargs) {
             auto outputs = Arguments(model, args, kwargs).call();
             raise_pending_warnings();
             return outputs;
           })
      .def("submit", &submit, "Starts a call and returns at once; see pumice.Call.")
      .def_prop_ro("inputs", [](const Model& model) { return model.inputs(); })
      .def_prop_ro("outputs", [](const Model& model) { return model.outputs(); })
      .def_prop_ro("stats",
                   [](const Model& model) { return without_gil([&] { return model.stats(); }); })
      .def(
          "reset", [](const Model& model) { without_gil([&] { model.reset(); }); },
          "Restores the buffers that the model changes from call to call.")
      .def("state", &get_state, "Those buffers as arrays, by their names in the module.")
      .def("set_state", &set_state, "state"_a.none(),
           "Replaces some or all of them. A wrong name or shape changes nothing.")
      .def(
          "clone", [](const Model& model) { return without_gil([&] { return model.clone(); }); },
          "A model with the same weights, and its own copy of the state.")
      .def(
          "describe",
          [](const Model& model) {
            const std::string text = without_gil([&] { return model.describe(); });
            return nb::module_::import_("json").attr("loads")(text);
          },
          "What `pumice check --json` prints, for the sizes of the last call.");
}

}  // namespace
}  // namespace pumice::python

NB_MODULE(_core, m) {
  using namespace pumice;
  // Objects that a program leaves alive at exit are no fault.
  nanobind::set_leak_warnings(false);
  internal::show_progress();
  internal::guard_forks();

  python::watch_for_interrupts();

  python::bind_errors(m);
  python::bind_descriptions(m);
  python::bind_tensor(m);
  python::bind_call(m);
  python::bind_model(m);
  python::bind_generator(m);
  python::bind_snapshot(m);
  python::bind_tokenizer(m);
  m.def("load_methods", &python::load_methods);
  m.def("version", &internal::version);
  m.def("supports", &internal::supports);
  m.def("operator_names", &internal::operator_names);
  m.def("profile", &python::profile_kernels);
  m.def("state_names", &internal::state_names);
  m.def("copy_state", [](const Model& from, const Model& to) {
    python::without_gil([&] { internal::copy_state(from, to); });
  });
}
