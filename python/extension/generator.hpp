#pragma once

#include <nanobind/nanobind.h>

namespace pumice::python {

/// The classes behind `pumice.llm.Generator`.
void bind_generator(nanobind::module_& m);

}  // namespace pumice::python
