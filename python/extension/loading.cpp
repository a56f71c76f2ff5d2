#include "loading.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string_view.h>

#include <utility>
#include <vector>

#include "ir/fail.hpp"
#include "text.hpp"

namespace pumice::python {
namespace {

thread_local std::vector<std::string> pending_warnings;

void set_progress(Options& options, nb::handle callback) {
  if (PyCallable_Check(callback.ptr()) == 0) {
    fail<InputError>("option 'on_progress': a {} cannot be called",
                     nb::inst_name(callback).c_str());
  }
  options.on_progress = [callback](std::string_view stage, int64_t done, int64_t total) {
    const nb::gil_scoped_acquire gil;
    return !callback(stage, done, total).is(Py_False);
  };
}

// Python's paths may be bytes too. No model is so short a line of text.
bool is_path_in_bytes(nb::handle given) {
  if (!PyBytes_Check(given.ptr())) return false;
  const std::string_view text(PyBytes_AS_STRING(given.ptr()), PyBytes_GET_SIZE(given.ptr()));
  return !text.empty() && text.size() < 4096 &&
         text.find_first_of(std::string_view("\0\n", 2)) == std::string_view::npos;
}

nb::object contents_of_file(nb::handle file) {
  if (nb::isinstance(file, nb::module_::import_("io").attr("TextIOBase"))) {
    fail<InputError>("the model's file is open as text: open it with mode \"rb\"");
  }
  return file.attr("read")();
}

}  // namespace

Options parse_options(const nb::kwargs& given) {
  // Those of a load that failed.
  pending_warnings.clear();
  Options options{.on_warning = [](const std::string& text) { pending_warnings.push_back(text); }};
  for (auto [key, value] : given) {
    if (value.is_none()) continue;
    const std::string name = text_of(key);
    if (name == "on_progress") {
      set_progress(options, value);
    } else if (PyBool_Check(value.ptr())) {
      options.set(name, value.is(Py_True) ? "on" : "off");
    } else {
      options.set(name, text_of(value));
    }
  }
  return options;
}

void raise_pending_warnings() {
  for (const std::string& text : std::exchange(pending_warnings, {})) {
    if (PyErr_WarnEx(PyExc_UserWarning, readable(text).c_str(), 2) < 0) throw nb::python_error();
  }
}

ModelSource::ModelSource(nb::handle given) {
  const bool holds_bytes = PyObject_CheckBuffer(given.ptr()) != 0 && !is_path_in_bytes(given);
  if (!holds_bytes && nb::try_cast(given, path_.emplace())) return;
  path_.reset();
  if (!holds_bytes && !nb::hasattr(given, "read")) {
    const std::string message = fmt::format("a model is a path, bytes or an open file, not a {}",
                                            nb::inst_name(given).c_str());
    throw nb::type_error(message.c_str());
  }
  const nb::object contents = holds_bytes ? nb::borrow(given) : contents_of_file(given);
  view_ = nb::steal(PyMemoryView_GetContiguous(contents.ptr(), PyBUF_READ, 'C'));
  if (!view_.is_valid()) throw nb::python_error();
  const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(view_.ptr());
  contents_ = {static_cast<const std::byte*>(buffer.buf), size_t(buffer.len)};
}

}  // namespace pumice::python
