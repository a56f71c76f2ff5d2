#include "call.hpp"

#include "gil.hpp"
#include "ir/fail.hpp"
#include "text.hpp"

namespace pumice::python {
namespace {

bool is_sequence(nb::handle value) {
  return PyTuple_Check(value.ptr()) || PyList_Check(value.ptr());
}

// Raises RecursionError for a list that contains itself.
struct RecursionGuard {
  RecursionGuard() {
    if (Py_EnterRecursiveCall(" in a model's inputs")) throw nb::python_error();
  }
  RecursionGuard(const RecursionGuard&) = delete;
  ~RecursionGuard() { Py_LeaveRecursiveCall(); }
};

Tensor on_host(const Tensor& tensor) {
  return tensor.resident() ? without_gil([&] { return tensor.to_host(); }) : tensor;
}

}  // namespace

Arguments::Arguments(const Model& model, const nb::args& args, const nb::kwargs& kwargs)
    : model_(model) {
  for (nb::handle value : args) add(value);
  for (auto [name, value] : kwargs) add(text_of(name), value);
}

void Arguments::add(nb::handle value) {
  if (value.is_none()) return;
  if (is_sequence(value)) {
    const RecursionGuard recursion;
    for (nb::handle item : value) add(item);
    return;
  }
  const std::vector<TensorInfo>& inputs = model_.inputs();
  if (positional_.size() == inputs.size()) {
    fail<InputError>("too many inputs: the model takes {}", inputs.size());
  }
  positional_.push_back(borrower_.borrow(value, inputs[positional_.size()].name));
}

// An export names the items of `x` x_0, x_1 and so on, or x_KEY.
void Arguments::add(const std::string& name, nb::handle value) {
  if (value.is_none()) return;
  const RecursionGuard recursion;
  if (is_sequence(value)) {
    int index = 0;
    for (nb::handle item : value) add(fmt::format("{}_{}", name, index++), item);
  } else if (PyDict_Check(value.ptr())) {
    for (auto [key, item] : nb::borrow<nb::dict>(value)) {
      add(fmt::format("{}_{}", name, text_of(key)), item);
    }
  } else if (!named_.emplace(name, borrower_.borrow(value, name)).second) {
    fail<InputError>("input '{}' is given twice", name);
  }
}

nb::object Arguments::call() const {
  const std::vector<Tensor> outputs = without_gil(
      [&] { return named_.empty() ? model_.run(positional_) : model_.run(positional_, named_); });
  const auto convert = [&](size_t i) -> nb::object {
    if (!model_.outputs()[i].is_number) return to_python(outputs[i], borrower_.kind());
    return to_python(on_host(outputs[i]), Kind::numpy).attr("item")();
  };
  if (outputs.size() == 1) return convert(0);
  nb::list results;
  for (size_t i = 0; i < outputs.size(); ++i) results.append(convert(i));
  return nb::tuple(results);
}

}  // namespace pumice::python
