#include "passes/images.hpp"

#include <algorithm>
#include <cmath>

#include "ir/fail.hpp"
#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

/// A port's tensor, seen as a picture.
class Picture {
 public:
  Picture(const char* role, const Port& port, const ImagePort& image)
      : image_(image), dtype_(port.dtype), rank_(port.shape.size()) {
    const auto refuse = [&](const std::string& why) {
      fail<InputError>("{} '{}' cannot be an image: {}", role, port.name, why);
    };
    const bool has_rank = rank_ == 3 || (rank_ == 4 && port.shape[0].range().min <= 1);
    if (has_rank) shape = pixel_at(port.shape, 1);
    channels_ = has_rank ? shape[3].constant().value_or(0) : 0;
    if (channels_ < 1 || channels_ > 4) {
      refuse(fmt::format(
          "its shape is {}, and not [1, {}] with 1 to 4 channels", to_string(port.shape),
          image.channels_last ? "height, width, channels" : "channels, height, width"));
    }
    shape[3] = 4;
    if (!is_float(dtype_) && dtype_ != DType::uint8) {
      refuse(fmt::format("it is {}, and neither a float type nor uint8", name_of(dtype_)));
    }
    for (int64_t c = 0; c < channels_; ++c) {
      const float mean = image.mean.at(c);
      const float deviation = image.deviation.at(c);
      if (!std::isfinite(mean) || !std::isnormal(deviation)) {
        refuse("each mean and deviation must be finite, and no deviation 0");
      }
      if (dtype_ == DType::uint8 && (mean != 0 || deviation != 1)) {
        refuse("uint8 runs from 0 to 255, and takes no mean or deviation");
      }
    }
  }

  /// From an index of the tensor to one of the pixels. Shapes go the same way.
  Index pixel_at(const Index& at, const Expr& no_batch = 0) const {
    const Expr batch = rank_ == 4 ? at[0] : no_batch;
    const Expr* rest = &at[rank_ - 3];
    return image_.channels_last ? Index{batch, rest[0], rest[1], rest[2]}
                                : Index{batch, rest[1], rest[2], rest[0]};
  }

  Term element(const Term& pixel, const Expr& channel) const {
    if (dtype_ == DType::uint8) {
      const Term clamped = apply(Op::minimum, {apply(Op::maximum, {pixel, 0.0}), 1.0});
      return cast(apply(Op::round, {clamped * 255.0}), dtype_);
    }
    if (is_plain()) return cast(pixel, dtype_);
    const Term scale = by_channel(channel, [&](int64_t c) { return 1.0 / image_.deviation.at(c); });
    return cast((pixel - mean(channel)) * scale, dtype_);
  }

  /// One channel makes grey, and what the tensor lacks is black and opaque.
  Term pixel(const Graph& graph, NodeId tensor) const {
    const Index at = variables(shape);
    const Expr channel = channels_ == 1 ? Expr(0) : at[3];
    Index index = image_.channels_last ? Index{at[0], at[1], at[2], channel}
                                       : Index{at[0], channel, at[1], at[2]};
    if (rank_ == 3) index.erase(index.begin());
    Term value = cast(graph.load(tensor, index), DType::float32);
    if (dtype_ == DType::uint8) value = value / 255.0;
    if (!is_plain()) {
      value = value * by_channel(channel, [&](int64_t c) { return image_.deviation.at(c); }) +
              mean(channel);
    }
    if (channels_ == 2) value = guard(less(at[3], 2), value, 0.0);
    return channels_ == 4 ? value : guard(less(at[3], 3), value, 1.0);
  }

  /// Of the pixels: [batch, height, width, 4].
  Shape shape;

 private:
  bool is_plain() const {
    for (int64_t c = 0; c < channels_; ++c) {
      if (image_.mean.at(c) != 0 || image_.deviation.at(c) != 1) return false;
    }
    return true;
  }

  Term mean(const Expr& channel) const {
    return by_channel(channel, [&](int64_t c) { return image_.mean.at(c); });
  }

  Term by_channel(const Expr& channel, const std::function<double(int64_t)>& value) const {
    Term term = value(channels_ - 1);
    for (int64_t c = channels_ - 1; c-- > 0;) {
      if (value(c) != value(c + 1)) term = guard(less_equal(channel, c), value(c), term);
    }
    return term;
  }

  const ImagePort& image_;
  DType dtype_;
  size_t rank_;
  int64_t channels_ = 0;
};

/// The sRGB transfer function.
Term encode_srgb(const Term& linear) {
  const Term curve = apply(Op::pow, {linear, 1 / 2.4}) * 1.055 - 0.055;
  return select(apply(Op::less_equal, {linear, 0.0031308}), linear * 12.92, curve);
}

Endpoint& image_endpoint(std::span<Endpoint> endpoints, const char* role, size_t place) {
  if (place < endpoints.size()) return endpoints[place];
  fail<InputError>("{} {} cannot be an image: the model has {}", role, place, endpoints.size());
}

void make_image_port(Port& port, const Picture& picture, const ImagePort& image, Pixels pixels) {
  port = {
      .name = port.name, .shape = picture.shape, .pixels = pixels, .image_format = image.format};
}

void replace_in_steps(std::vector<HostStep>& steps, NodeId from, NodeId to) {
  for (HostStep& step : steps) {
    for (auto& assignment : step.assignments) {
      if (assignment.value == from) assignment.value = to;
    }
    for (auto& reading : step.readings) {
      if (reading.value == from) reading.value = to;
    }
    replace_in_steps(step.body, from, to);
    replace_in_steps(step.otherwise, from, to);
  }
}

void set_image_storage(Graph& graph, bool in_images) {
  for (const auto* side : {&graph.inputs, &graph.outputs}) {
    for (const auto& [port, node] : *side) {
      if (port.pixels == Pixels::none) continue;
      Layout& layout = graph.nodes[node].layout;
      layout.storage = in_images ? Storage::texture : Storage::buffer;
      layout.pixels = in_images ? port.pixels : Pixels::none;
    }
  }
}

}  // namespace

void read_from_image(Graph& graph, size_t input, const ImagePort& image, bool is_srgb) {
  Endpoint& endpoint = image_endpoint(graph.inputs, "input", input);
  const NodeId id = endpoint.node;
  if (std::ranges::count(graph.written_inputs, int(input)) > 0) {
    fail<InputError>("input '{}' cannot be an image: the model writes to it", endpoint.port.name);
  }
  const Picture picture("input", endpoint.port, image);
  // For what takes the tensor whole: an output, a state, or what a loop carries.
  const NodeId whole = add_copy(graph, id);
  for (NodeId* result : graph.result_fields()) {
    if (*result == id) *result = whole;
  }
  replace_in_steps(graph.steps, id, whole);

  for (Node& node : graph.nodes) {
    if (std::ranges::count(node.inputs(), id) == 0) continue;
    replace_loads(node, id, [&](const Index& index) {
      const Index at = picture.pixel_at(index);
      const Term pixel = Term::load(id, DType::float32, at);
      return picture.element(is_srgb ? guard(less(at[3], 3), encode_srgb(pixel), pixel) : pixel,
                             at[3]);
    });
  }
  graph.nodes[id].shape = picture.shape;
  graph.nodes[id].dtype = DType::float32;
  make_image_port(endpoint.port, picture, image, Pixels::unnamed);
}

void write_to_image(Graph& graph, size_t output, const ImagePort& image, Pixels pixels) {
  const auto own =
      std::span(graph.outputs).first(graph.outputs.size() - graph.written_inputs.size());
  Endpoint& endpoint = image_endpoint(own, "output", output);
  const Picture picture("output", endpoint.port, image);
  endpoint.node = add_map(graph, picture.shape, DType::float32, picture.pixel(graph, endpoint.node),
                          graph.nodes[endpoint.node]);
  make_image_port(endpoint.port, picture, image, pixels);
}

void place_images(Graph& graph) { set_image_storage(graph, true); }

Graph without_images(Graph graph) {
  set_image_storage(graph, false);
  return graph;
}

}  // namespace pumice::passes
