#pragma once

#include <nanobind/nanobind.h>

namespace pumice::python {

/// Adds the private class with which an export checks the tokenizer that it is about to write.
void bind_tokenizer(nanobind::module_& m);

}  // namespace pumice::python
