#pragma once

#include <exception>
#include <optional>

#include "call.hpp"

namespace pumice::python {

/// `pumice.Call`: one in flight, or else its result or its error.
struct PendingCall {
  nb::object result();
  bool done() const;

  std::optional<Call> call;
  ResultForm form;
  /// If there is one, it makes the result of the outputs.
  nb::object nest;
  nb::object value;
  std::exception_ptr error;
};

PendingCall submit(const Model& model, const nb::args& args, const nb::kwargs& kwargs);

void bind_call(nb::module_& m);

}  // namespace pumice::python
