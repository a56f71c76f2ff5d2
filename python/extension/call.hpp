#pragma once

#include "convert.hpp"
#include "pumice/model.hpp"

namespace pumice::python {

/// How the outputs of a call reach Python: one bare, and several as a tuple.
struct ResultForm {
  nb::object to_python(const std::vector<Tensor>& outputs) const;

  Kind kind = Kind::numpy;
  /// By output.
  std::vector<bool> is_number;
};

/// The inputs of a call. A list or tuple stands for its items, as it does in an export.
class Arguments {
 public:
  Arguments(const Model& model, const nb::args& args, const nb::kwargs& kwargs);

  /// Runs the model without the GIL.
  nb::object call() const;
  /// For a model that writes to no input.
  Call submit() const;
  ResultForm result_form() const;
  const std::vector<Tensor>& positional() const { return positional_; }

 private:
  /// By input: what the caller gave, or None.
  nb::list given_objects() const;
  std::vector<Tensor> run(const std::vector<Tensor>& positional,
                          const std::map<std::string, Tensor>& named) const;
  /// For a model that writes to inputs. It works on copies of arrays, which are then copied back.
  std::vector<Tensor> run_and_write_back() const;

  void add(nb::handle value);
  void add(const std::string& name, nb::handle value);

  const Model& model_;
  Borrower borrower_;
  std::vector<Tensor> positional_;
  std::map<std::string, Tensor> named_;
  /// What those were made of.
  std::vector<nb::object> positional_objects_;
  std::map<std::string, nb::object> named_objects_;
};

}  // namespace pumice::python
