#include "formats/pte/values.hpp"

namespace pumice::formats::pte {
namespace {

using aten::Argument;
using aten::Ref;
using Kind = fb::Content;

/// `order` lists the dimensions from the outermost in memory to the innermost.
std::vector<int64_t> strides_in_order(const std::vector<int64_t>& sizes,
                                      const std::vector<int64_t>& order) {
  if (order.size() != sizes.size()) return row_major_strides(sizes);
  std::vector<int64_t> strides(sizes.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    if (order[i] >= std::ssize(sizes) || std::exchange(strides[order[i]], stride) != 0) {
      fail<FormatError>("the program is damaged: a tensor has an impossible dimension order");
    }
    stride *= std::max<int64_t>(sizes[order[i]], 1);
  }
  return strides;
}

/// The arena in which `share_mutable_buffers` gives a buffer the same place in every method.
bool is_shared(const fb::Place& place) { return place.arena() == 2; }

}  // namespace

DType dtype_of(int64_t scalar_type) {
  static const std::map<int64_t, DType> dtypes = {
      {0, DType::uint8},    {1, DType::int8},     {2, DType::int16},   {3, DType::int32},
      {4, DType::int64},    {5, DType::float16},  {6, DType::float32}, {7, DType::float64},
      {11, DType::boolean}, {15, DType::bfloat16}};
  const auto found = dtypes.find(scalar_type);
  if (found != dtypes.end()) return found->second;
  fail<UnsupportedError>(
      "a tensor has ScalarType {}; complex, float8 and wide unsigned types are not supported",
      scalar_type);
}

Expr numbered_symbol(GraphBuilder& builder, Range range, int64_t typical) {
  return builder.add_symbol({fmt::format("s{}", builder.graph.symbols.size()), range, typical});
}

Shape guessed_shape(GraphBuilder& builder, const std::vector<int64_t>& sizes, Dynamism dynamism) {
  Shape shape;
  for (const int64_t size : sizes) {
    if (dynamism == Dynamism::none || size <= 1) {
      shape.emplace_back(size);
      continue;
    }
    builder.graph.sizes_are_guessed = true;
    const int64_t bound = dynamism == Dynamism::unbounded ? INT64_MAX : size;
    shape.push_back(numbered_symbol(builder, {0, bound}, size));
  }
  return shape;
}

Values::Values(const fb::Method& method, Data& data, GraphBuilder& builder)
    : method_(method), data_(data), builder_(builder) {}

std::vector<int64_t> Values::sizes(const fb::Tensor& tensor) const {
  builder_.count_arguments(count(tensor.sizes()) + count(tensor.dim_order()));
  return integers(tensor.sizes());
}

std::vector<int64_t> Values::members(int64_t id) const {
  const fb::References* list = value(id).content_as_Tensors();
  builder_.count_arguments(list ? count(list->items()) : 1);
  return list ? integers(list->items()) : std::vector{id};
}

std::optional<Values::Place> Values::place_of(const fb::Tensor& tensor) const {
  const fb::Place* place = tensor.place();
  if (place == nullptr || std::ranges::count(sizes(tensor), 0) > 0) return std::nullopt;
  return Place{place->arena(), place->offset_high(), place->offset_low()};
}

void Values::define(int64_t id, Ref ref) {
  const std::optional<Place> place = tensor(id) ? place_of(*tensor(id)) : std::nullopt;
  defined_[id] = ref;
  if (place) occupants_[*place] = ref;
}

void Values::locally(const std::function<void()>& work) {
  builder_.count_arguments(defined_.size() / 16);
  auto outer = std::pair(defined_, occupants_);
  work();
  std::tie(defined_, occupants_) = std::move(outer);
}

Argument Values::read(int64_t id, bool in_list) {
  builder_.count_arguments(1);
  read_.insert(id);
  if (is_defined(id)) return {defined_.at(id)};
  const auto list_of = [&](const auto* list, const auto& convert) {
    if (in_list) fail<FormatError>("the program is damaged: a list holds a list");
    return list_argument(builder_, list, convert);
  };
  const auto member = [&](int64_t item) { return item == -1 ? Argument() : read(item, true); };

  const fb::Value& v = value(id);
  switch (v.content_type()) {
    case Kind::None:
      return {};
    case Kind::Integer:
      return {present(v.content_as_Integer(), "a number").value()};
    case Kind::Real:
      return {present(v.content_as_Real(), "a number").value()};
    case Kind::Flag:
      return {present(v.content_as_Flag(), "a flag").value()};
    case Kind::Text:
      return {printable(text(present(v.content_as_Text(), "a string").value()))};
    case Kind::Integers:
      return list_of(v.content_as_Integers(), member);
    case Kind::Tensors:
      return list_of(v.content_as_Tensors(), member);
    case Kind::OptionalTensors:
      return list_of(v.content_as_OptionalTensors(), member);
    case Kind::Reals:
      return list_of(v.content_as_Reals(), [](double item) { return Argument{item}; });
    case Kind::Flags:
      return list_of(v.content_as_Flags(), [](uint8_t item) { return Argument{item != 0}; });
    case Kind::Tensor:
      define(id, read_undefined(id, present(tensor(id), "a tensor")));
      return {defined_.at(id)};
    default:
      fail<FormatError>("the program is damaged: value {} is of an unknown kind", id);
  }
}

// No instruction computes a view of static size: the memory plan just puts it where its base is.
// Any other tensor that nothing has written is a constant or a buffer.
Ref Values::read_undefined(int64_t id, const fb::Tensor& tensor) {
  const std::optional<Place> place = place_of(tensor);
  if (!place || !occupants_.contains(*place)) {
    if (!weights_.contains(id)) weights_[id] = add_weight(id, tensor);
    return weights_.at(id);
  }
  Argument::List shape;
  for (const int64_t size : sizes(tensor)) shape.push_back({size});
  return builder_.call("aten.view.default", fmt::format("view_{}", id),
                       {{"self", {occupants_.at(*place)}}, {"size", {std::move(shape)}}});
}

Ref Values::add_weight(int64_t id, const fb::Tensor& tensor) {
  const fb::TensorSource* source = tensor.source();
  std::string name(source ? text(source->name()) : "");
  if (const fb::Place* place = tensor.place(); name.empty() && place && is_shared(*place)) {
    name = fmt::format("buffer_{}", uint64_t{place->offset_high()} << 32 | place->offset_low());
  }
  aten::Weight weight{.id = builder_.new_value(),
                      .name = name.empty() ? fmt::format("value_{}", id) : printable(name),
                      .dtype = dtype_of(tensor.scalar_type()),
                      .sizes = sizes(tensor),
                      .is_anonymous = name.empty()};
  const size_t size = count_elements(weight.sizes, weight.name) * size_of(weight.dtype);
  weight.strides = strides_in_order(weight.sizes, integers(tensor.dim_order()));
  if (tensor.layout() != 0) fail<UnsupportedError>("{} is a sparse tensor", weight.name);

  const bool is_saved = tensor.data_index() > 0 || (source && source->is_external() != 0);
  const bool is_buffer = tensor.place() != nullptr || (!is_saved && !name.empty());
  if (size > 0 && is_saved) {
    weight.bytes = strided_view(data_.contents(tensor), weight.dtype, weight.sizes, weight.strides,
                                tensor.storage_offset(), weight.name);
    // Buffers with equal contents share them in the file, but must not in the graph.
    if (is_buffer) weight.bytes = copy_of(weight.bytes);
  } else if (size > 0 && is_buffer) {
    weight.bytes = zeros(size);
  } else if (size > 0) {
    fail<FormatError>("the program is damaged: it uses value {} before defining it", id);
  }
  builder_.graph.weights.push_back(std::move(weight));
  return {builder_.graph.weights.back().id};
}

}  // namespace pumice::formats::pte
