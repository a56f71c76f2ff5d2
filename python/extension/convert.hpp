#pragma once

#include <nanobind/nanobind.h>

#include <string_view>
#include <vector>

#include "pumice/tensor.hpp"

// Between Python's arrays and Tensor, without copying where the memory allows it.
namespace pumice::python {

namespace nb = nanobind;

/// The kinds of array. A call's outputs are of the last kind in this list that any input had.
enum class Kind { numpy, torch, resident };

/// Borrows the memory of Python objects and keeps them alive. Needs the GIL to be destroyed.
class Borrower {
 public:
  /// Takes an array, a tensor or a number. An InputError names anything else as the input `name`.
  Tensor borrow(nb::handle object, std::string_view name);
  Kind kind() const { return kind_; }

 private:
  Tensor borrow_torch(nb::handle tensor, std::string_view name);
  Tensor borrow_dlpack(nb::handle array, std::string_view name);
  Tensor borrow_numpy(nb::handle array, std::string_view name);

  std::vector<nb::object> alive_;
  Kind kind_ = Kind::numpy;
};

/// NumPy has no bfloat16, so there it is widened to float32.
nb::object to_python(const Tensor& tensor, Kind kind);

}  // namespace pumice::python
