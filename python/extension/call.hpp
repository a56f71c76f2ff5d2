#pragma once

#include "convert.hpp"
#include "pumice/model.hpp"

namespace pumice::python {

/// The inputs of a call. A list or tuple stands for its items, as it does in an export.
class Arguments {
 public:
  Arguments(const Model& model, const nb::args& args, const nb::kwargs& kwargs);

  /// Runs the model without the GIL. One output is returned bare, several as a tuple.
  nb::object call() const;
  const std::vector<Tensor>& positional() const { return positional_; }

 private:
  void add(nb::handle value);
  void add(const std::string& name, nb::handle value);

  const Model& model_;
  Borrower borrower_;
  std::vector<Tensor> positional_;
  std::map<std::string, Tensor> named_;
};

}  // namespace pumice::python
