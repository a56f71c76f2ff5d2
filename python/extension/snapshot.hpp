#pragma once

#include <nanobind/nanobind.h>

namespace pumice::python {

/// Adds the private class with which the backend of torch.compile checks its weights at each call.
void bind_snapshot(nanobind::module_& m);

}  // namespace pumice::python
