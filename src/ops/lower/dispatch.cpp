#include "ops/lower/dispatch.hpp"

#include <algorithm>
#include <array>

#include "ops/lower/liveness.hpp"
#include "ops/lower/strides.hpp"

namespace pumice::ops {
namespace {

using Form = Table::Form;

/// Operators whose results PyTorch always makes contiguous, and those whose it may not even when
/// all arguments are.
constexpr std::array always_contiguous = {"aten.linear.",  "aten.mm.",        "aten.bmm.",
                                          "aten.addmm.",   "aten.embedding.", "aten.new_zeros.",
                                          "aten.new_full."};
constexpr std::array maybe_permuted = {"attention", "einsum", "tensordot",     "lstm",
                                       "gru",       "rnn_",   "empty_strided", "empty_permuted"};

/// The memory format that a call asks for, unless that is to preserve the argument's.
std::string format_of(Call& call) {
  const std::string format = call.text("memory_format", "");
  return format.starts_with("preserve") ? "" : format;
}

bool surely_contiguous(Call& call) {
  const auto named = [&](const char* part) {
    return call.node().op.find(part) != std::string::npos;
  };
  if (const std::string format = format_of(call); !format.empty()) {
    return format.starts_with("contiguous");
  }
  if (std::ranges::any_of(always_contiguous, named)) return true;
  if (std::ranges::any_of(maybe_permuted, named)) return false;
  const Scope& scope = call.scope();
  return std::ranges::all_of(references(call.node()), [&](aten::ValueId id) {
    const auto* tensor = std::get_if<TensorRef>(&scope.slot(id));
    return !tensor || scope.shape(*tensor).size() < 2 ||
           is_contiguous(scope.shape(*tensor), scope.strided(*tensor)) == Answer::yes;
  });
}

TensorRef tensor_at(const Scope& scope, aten::ValueId id) {
  const auto* tensor = id < 0 ? nullptr : std::get_if<TensorRef>(&scope.slot(id));
  if (tensor == nullptr) fail<FormatError>("it needs a tensor to work on");
  return *tensor;
}

Scope::Slot bind_value(Call& call, Form form, const Value& value, bool contiguous) {
  Scope& scope = call.scope();
  const aten::ValueId target =
      form == Form::in_place ? subject(call.node()) : reference(call.node(), "out");
  if (form != Form::in_place && target < 0) return scope.root(node_of(call, value), contiguous);

  const TensorRef tensor = tensor_at(scope, target);
  if (form != Form::in_place && scope.shape(tensor) != value.shape()) {
    // An `out` of another shape is resized, which gives it new memory.
    scope.bind(target, scope.root(node_of(call, value.to(scope.dtype(tensor))), contiguous));
    return scope.slot(target);
  }
  scope.write(call, tensor, value);
  return tensor;
}

Scope::Slot bind_view(Call& call, Form form, const View& view) {
  Scope& scope = call.scope();
  const aten::ValueId id = subject(call.node());
  const TensorRef base = tensor_at(scope, id);
  if (form == Form::copy || form == Form::out) {
    return bind_value(call, form, scope.elements(call, base, view), true);
  }
  if (format_of(call).starts_with("channels_last")) {
    return scope.twin(base, node_of(call, scope.elements(call, base, view)), false);
  }
  const TensorRef tensor = scope.view(call, base, view);
  // `squeeze_` and its like change the tensor's shape, not its memory.
  if (form == Form::in_place) scope.bind(id, tensor);
  return tensor;
}

void lower_call(Call& call, const Table::Match& match) {
  const Results results = match.entry->lower(call);
  call.ignore({"out"});
  if (const auto name = call.unread()) {
    fail<UnsupportedError>("its argument '{}' is not supported", *name);
  }
  const bool contiguous = surely_contiguous(call);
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
      slot = bind_value(call, form, *value, contiguous);
    } else if (const auto* view = std::get_if<View>(&results.list[i])) {
      slot = bind_view(call, form, *view);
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
    text +=
        fmt::format("{}{}{}", count++ == 0 ? " of " : ", ", name_of(call.scope().dtype(*tensor)),
                    to_string(call.scope().shape(*tensor)));
  }
  return text;
}

}  // namespace

void dispatch(Scope& scope, const aten::Node& node, const Table::Match& match) {
  scope.begin({node.name, node.op, node.module});
  Call call(scope, node);
  try {
    lower_call(call, match);
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("{}: {}", describe(call), error.what());
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", describe(call), error.what());
  } catch (const FormatError& error) {
    fail<FormatError>("{}: {}", describe(call), error.what());
  }
}

}  // namespace pumice::ops
