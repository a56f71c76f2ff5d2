#include "call.hpp"

#include "gil.hpp"
#include "ir/fail.hpp"
#include "runtime/internal.hpp"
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
  positional_objects_.push_back(nb::borrow(value));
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
  } else {
    named_objects_.emplace(name, nb::borrow(value));
  }
}

nb::list Arguments::given_objects() const {
  nb::list objects;
  for (const nb::object& object : positional_objects_) objects.append(object);
  for (size_t i = positional_objects_.size(); i < model_.inputs().size(); ++i) {
    const auto found = named_objects_.find(model_.inputs()[i].name);
    objects.append(found == named_objects_.end() ? nb::none() : found->second);
  }
  return objects;
}

std::vector<Tensor> Arguments::run(const std::vector<Tensor>& positional,
                                   const std::map<std::string, Tensor>& named) const {
  return without_gil(
      [&] { return named.empty() ? model_.run(positional) : model_.run(positional, named); });
}

std::vector<Tensor> Arguments::run_and_write_back() const {
  const nb::module_ writes = nb::module_::import_("pumice._input_writes");
  const nb::list objects = given_objects();
  nb::list names;
  for (const TensorInfo& input : model_.inputs()) names.append(readable(input.name));
  std::vector<Tensor> positional = positional_;
  std::map<std::string, Tensor> named = named_;
  std::vector<std::pair<nb::object, Tensor>> copies;
  for (const size_t place : internal::written_inputs(model_)) {
    const nb::object object = objects[place];
    if (object.is_none() || nb::isinstance<Tensor>(object)) continue;
    writes.attr("check")(place, objects, names);
    Tensor& input =
        place < positional.size() ? positional[place] : named.at(model_.inputs()[place].name);
    input = internal::writable_copy(input);
    copies.emplace_back(object, input);
  }
  std::vector<Tensor> outputs = run(positional, named);
  for (const auto& [object, copy] : copies) {
    const Kind kind = nb::hasattr(object, "data_ptr") ? Kind::torch : Kind::numpy;
    writes.attr("store")(object, to_python(copy, kind));
  }
  return outputs;
}

nb::object Arguments::call() const {
  const bool writes = !internal::written_inputs(model_).empty();
  return result_form().to_python(writes ? run_and_write_back() : run(positional_, named_));
}

Call Arguments::submit() const {
  const auto inputs =
      named_.empty() ? positional_ : internal::order_inputs(model_, positional_, named_);
  return without_gil([&] { return model_.submit(inputs); });
}

ResultForm Arguments::result_form() const {
  ResultForm form{borrower_.kind()};
  for (const TensorInfo& output : model_.outputs()) form.is_number.push_back(output.is_number);
  return form;
}

nb::object ResultForm::to_python(const std::vector<Tensor>& outputs) const {
  const auto convert = [&](size_t i) -> nb::object {
    if (!is_number[i]) return python::to_python(outputs[i], kind);
    return python::to_python(on_host(outputs[i]), Kind::numpy).attr("item")();
  };
  if (outputs.size() == 1) return convert(0);
  nb::list results;
  for (size_t i = 0; i < outputs.size(); ++i) results.append(convert(i));
  return nb::tuple(results);
}

}  // namespace pumice::python
