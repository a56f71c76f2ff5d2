#include "runtime/tuning/comparison.hpp"

#include "kernels/select/select.hpp"
#include "runtime/device/convert.hpp"
#include "runtime/memory/sizes.hpp"
#include "runtime/tuning/rehearsal.hpp"

namespace pumice::runtime {
namespace {

// The nodes of the comparison's graph.
constexpr NodeId expected_node = 0;
constexpr NodeId actual_node = 1;
constexpr NodeId difference_node = 2;
constexpr NodeId magnitude_node = 3;

Graph comparison_graph(const TensorPlan& tensor) {
  Graph graph;
  const DType dtype = tensor.layout.dtype;
  for (const NodeId id : {expected_node, actual_node}) {
    graph.add(
        {.kind = Kind::input, .shape = tensor.shape, .dtype = dtype, .layout = tensor.layout});
    graph.inputs.push_back({{}, id});
  }
  const Term expected = graph.load(expected_node, variables(tensor.shape));
  const Term actual = graph.load(actual_node, variables(tensor.shape));
  // Integers must be equal.
  Term difference = select(apply(Op::equal, {expected, actual}), 0.0, 1.0);
  Term magnitude = difference;
  if (is_float(dtype)) {
    const Term both_nan =
        apply(Op::bit_and, {apply(Op::is_nan, {expected}), apply(Op::is_nan, {actual})});
    const Term same = apply(Op::bit_or, {apply(Op::equal, {expected, actual}), both_nan});
    const Term size = apply(Op::abs, {expected});
    difference = select(same, 0.0, apply(Op::abs, {expected - actual}));
    magnitude = select(apply(Op::less, {size, 1e38}), size, 0.0);
  }
  for (const Term& term : {difference, magnitude}) {
    Node largest{.kind = Kind::reduce,
                 .inner = tensor.shape.empty() ? Shape{1} : tensor.shape,
                 .operands = {{Role::element, term}},
                 .body = Term::result(DType::float32),
                 .combine = Op::maximum,
                 .layout = Layout::dense(DType::float32, 0)};
    graph.outputs.push_back({{}, graph.add(std::move(largest))});
  }
  return graph;
}

Program comparison_program(TensorPlan tensor, std::span<const int64_t> symbols,
                           const Target& target) {
  for (Expr& size : tensor.shape) size = size.evaluate(symbols);
  ShapeClass no_symbols({});
  return kernels::select(comparison_graph(tensor), {}, target, no_symbols);
}

}  // namespace

Comparison::Comparison(OpenDevice& device, const Options& options, const Target& target,
                       const TensorPlan& tensor, std::span<const int64_t> symbols)
    : device_(device),
      launcher_(device, comparison_program(tensor, symbols, target), options, target),
      buffers_(launcher_.program().tensors.size()) {
  launcher_.set_symbols({});
  for (size_t id = difference_node; id < buffers_.size(); ++id) {
    const int64_t bytes = bound_size(launcher_.program().tensors[id].bytes().evaluate({}));
    buffers_[id] = gpu::Buffer(device.context, bytes, gpu::Memory::host);
  }
}

double Comparison::error(const gpu::Descriptor& expected, const gpu::Descriptor& actual) const {
  Locations locations{expected, actual};
  for (size_t id = difference_node; id < buffers_.size(); ++id) {
    locations.push_back({&buffers_[id], 0, buffers_[id].size()});
  }
  gpu::Commands commands(device_.context);
  record_in_turn(commands, device_.capabilities().target, launcher_, 0,
                 int(launcher_.program().kernels.size()), locations, {});
  commands.run();
  const auto value_of = [&](NodeId id) {
    buffers_[id].invalidate();
    return read_float(buffers_[id].mapped(), DType::float32, 0);
  };
  const double difference = value_of(difference_node);
  return difference == 0 ? 0 : difference / value_of(magnitude_node);
}

}  // namespace pumice::runtime
