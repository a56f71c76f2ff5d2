#include "ops/lower/lower_call.hpp"

#include <algorithm>

#include "ops/lower/liveness.hpp"

namespace pumice::ops {
namespace {

using Form = Table::Form;

TensorRef tensor_at(const Scope& scope, aten::ValueId id) {
  const auto* tensor = id < 0 ? nullptr : std::get_if<TensorRef>(&scope.slot(id));
  if (tensor == nullptr) fail<FormatError>("it needs a tensor to work on");
  return *tensor;
}

/// A complex `value` is its pairs.
Scope::Slot bind_value(Call& call, Form form, size_t result, const Value& value, bool complex) {
  Scope& scope = call.scope();
  const auto new_tensor = [&](const Value& x) {
    const TensorRef root =
        scope.root(node_of(call, x), allocation_of_result(call, result, x.shape(), complex));
    return complex ? scope.as_complex(root) : root;
  };
  const aten::ValueId target =
      form == Form::in_place ? subject(call.node()) : reference(call.node(), "out");
  if (form != Form::in_place && target < 0) return new_tensor(value);

  const TensorRef tensor = tensor_at(scope, target);
  if (scope.is_complex(tensor) != complex) {
    fail<UnsupportedError>("it writes between real and complex tensors");
  }
  if (form != Form::in_place && scope.shape(tensor) != value.shape()) {
    // An `out` of another shape is resized, which gives it new memory.
    scope.bind(target, new_tensor(value.to(scope.dtype(tensor))));
    return scope.slot(target);
  }
  scope.write(call, tensor, value);
  return tensor;
}

Scope::Slot bind_view(Call& call, Form form, size_t result, const View& view) {
  Scope& scope = call.scope();
  const aten::ValueId id = subject(call.node(), result);
  const TensorRef base = tensor_at(scope, id);
  if (form == Form::copy || form == Form::out) {
    return bind_value(call, form, result, scope.elements(call, base, view), view.is_complex);
  }
  const TensorRef tensor = scope.view(call, base, view);
  // `squeeze_` and its like change the tensor's shape, not its memory.
  if (form == Form::in_place) scope.bind(id, tensor);
  return tensor;
}

Results results_of(Call& call, const Table::Entry& entry) {
  if (entry.role == Table::Role::assertion || !involves_complex(call)) return entry.lower(call);
  if (!entry.lower_complex) fail<UnsupportedError>("it does not take complex numbers");
  return entry.lower_complex(call, entry.lower);
}

void lower_and_bind(Call& call, const Table::Match& match) {
  const Results results = results_of(call, *match.entry);
  call.ignore({"out"});
  if (const auto name = call.unread()) {
    fail<UnsupportedError>("its argument '{}' is not supported", *name);
  }
  const std::vector<aten::ValueId>& outputs = call.node().outputs;
  for (size_t i = 0; i < std::max(outputs.size(), results.list.size()); ++i) {
    const bool wanted = call.wants(static_cast<int>(i));
    if (i >= results.list.size()) {
      if (!wanted || match.entry->role == Table::Role::assertion) continue;
      fail<FormatError>("it has {} results, not {}", results.list.size(), outputs.size());
    }
    const Form form = i == 0 || match.form != Form::in_place ? match.form : Form::plain;
    if (!wanted && form != Form::in_place && !call.has("out")) continue;

    Scope::Slot slot;
    if (const auto* value = std::get_if<Value>(&results.list[i])) {
      slot = bind_value(call, form, i, *value, false);
    } else if (const auto* parts = std::get_if<Complex>(&results.list[i])) {
      slot = bind_value(call, form, i, to_pairs(call, *parts), true);
    } else if (const auto* view = std::get_if<View>(&results.list[i])) {
      slot = bind_view(call, form, i, *view);
    } else {
      slot = std::get<Number>(results.list[i]);
    }
    if (wanted) call.scope().bind(outputs[i], slot);
  }
}

/// As in "aten.mm.default 'mm' of float32[2, 3], float32[4, 5]".
std::string describe(const Call& call) {
  constexpr int most = 6;
  std::string text = call.label();
  int count = 0;
  for (const aten::ValueId id : references(call.node())) {
    const auto* tensor = std::get_if<TensorRef>(&call.scope().slot(id));
    if (tensor == nullptr) continue;
    if (count == most) return text + ", ...";
    const Port type = call.scope().type_of(*tensor);
    text += fmt::format("{}{}{}", count++ == 0 ? " of " : ", ", name_of(type.dtype),
                        to_string(type.shape));
  }
  return text;
}

}  // namespace

void lower_call(Scope& scope, const aten::Node& node, const Table::Match& match) {
  scope.begin({node.name, node.op, node.module});
  Call call(scope, node);
  try {
    lower_and_bind(call, match);
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("{}: {}", describe(call), error.what());
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", describe(call), error.what());
  } catch (const FormatError& error) {
    fail<FormatError>("{}: {}", describe(call), error.what());
  }
}

}  // namespace pumice::ops
