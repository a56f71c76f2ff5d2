#include "pending_call.hpp"

#include <nanobind/stl/string.h>

#include "gil.hpp"
#include "loading.hpp"
#include "runtime/internal.hpp"

namespace pumice::python {

nb::object PendingCall::result() {
  if (error) std::rethrow_exception(error);
  if (!value.is_valid()) {
    const std::vector<Tensor> outputs = without_gil([&] { return call->result(); });
    value = form.to_python(outputs);
  }
  raise_pending_warnings();
  return nest.is_valid() ? nest(value) : value;
}

bool PendingCall::done() const {
  return !call || without_gil([&] { return call->done(); });
}

PendingCall submit(const Model& model, const nb::args& args, const nb::kwargs& kwargs) {
  try {
    const Arguments arguments(model, args, kwargs);
    // The caller's arrays have to be written while it does not use them.
    if (!internal::written_inputs(model).empty()) return {.value = arguments.call()};
    return {.call = arguments.submit(), .form = arguments.result_form()};
  } catch (const CancelledError&) {
    throw;
  } catch (const Error&) {
    return {.error = std::current_exception()};
  }
}

void bind_call(nb::module_& m) {
  nb::class_<PendingCall>(m, "Call", "A call that `Model.submit` has started.")
      .def("result", &PendingCall::result,
           "Waits, and returns or raises what calling the model would have.")
      .def("done", &PendingCall::done, "Whether `result` would not have to wait.")
      // For `pumice.compile`, whose models take and return nested values.
      .def("_nest_with", [](PendingCall& call, nb::object nest) { call.nest = std::move(nest); })
      .def_static("_refused",
                  [](const std::string& message) {
                    return PendingCall{.error = std::make_exception_ptr(InputError(message))};
                  })
      .attr("__module__") = "pumice";
}

}  // namespace pumice::python
