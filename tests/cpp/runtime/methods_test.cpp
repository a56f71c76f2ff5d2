// The methods of one model share its weights and its state.

#include <gtest/gtest.h>

#include <array>

#include "runtime/call/method.hpp"

namespace pumice {
namespace {

Bytes bytes_of(std::span<const float> values) { return {std::as_bytes(values)}; }

/// Adds `factor` times the weight "step" to the state "total", and returns that.
Graph adding_graph(double factor, std::span<const float> step) {
  static constexpr std::array<float, 4> start{100, 200, 300, 400};
  const Shape shape{4};
  const Index at = variables(shape);
  Graph graph;
  const NodeId weight =
      graph.add({.kind = Kind::weight, .shape = shape, .bytes = bytes_of(step), .name = "step"});
  const NodeId old = graph.add({.kind = Kind::input, .shape = shape});
  const NodeId scaled = graph.add({.shape = shape, .body = graph.load(weight, at) * factor});
  const NodeId sum =
      graph.add({.shape = shape, .body = graph.load(old, at) + graph.load(scaled, at)});
  graph.outputs = {{{.name = "total", .shape = shape}, sum}};
  graph.states = {{"total", old, sum, bytes_of(start)}};
  return graph;
}

float last_of(runtime::Method& method) {
  return static_cast<const float*>(method.run({}).at(0).data())[3];
}

TEST(Methods, ShareStateByNameAndWeightsBySource) {
  static constexpr std::array<float, 4> step{1, 2, 3, 4};
  // A method that uploaded its own copy of the weight would add these.
  static constexpr std::array<float, 4> decoy{-1, -1, -1, -1};
  const auto device = runtime::OpenDevice::get(Device::select().index, Limits::device);
  const auto model = std::make_shared<runtime::LoadedModel>(device);
  const Target& target = device->capabilities().target;

  runtime::Method twice(model, adding_graph(2, step), {}, target);
  EXPECT_EQ(last_of(twice), 408);
  runtime::Method twice_again(model, adding_graph(2, decoy), {}, target);
  runtime::Method thrice(model, adding_graph(3, step), {}, target);
  EXPECT_EQ(last_of(twice_again), 416);
  EXPECT_EQ(last_of(thrice), 428);
  thrice.reset();
  EXPECT_EQ(last_of(twice), 408);
}

TEST(Methods, ACloneGoesOnFromTheStateAsItWas) {
  const Model model = Model::load_methods(PUMICE_TEST_DATA "/counter.pt2").at("forward");
  const std::map<std::string, Tensor> state = model.state();
  const std::string& name = state.begin()->first;
  const Tensor& saved = state.begin()->second;
  const auto first_of = [&name](const Model& of) {
    return *static_cast<const float*>(of.state().at(name).data());
  };
  const float initial = first_of(model);
  Tensor changed(DType::float32, saved.shape());
  *static_cast<float*>(changed.mutable_data()) = 42;
  model.set_state({{name, changed}});
  const Model clone = model.clone();
  EXPECT_THROW(clone.set_state({{name, saved}, {"~absent", saved}}), InputError);
  model.reset();
  EXPECT_EQ(first_of(model), initial);
  EXPECT_EQ(first_of(clone), 42);
}

}  // namespace
}  // namespace pumice
