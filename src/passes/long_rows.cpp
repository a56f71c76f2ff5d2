#include <algorithm>

#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

// The row kernel gives each softmax or norm row one workgroup, so a few long rows would leave most
// of the device idle.
constexpr int64_t longest_row = 32768;

// The row kernel also writes each row in one piece, where a convolution wants the channels last.
constexpr int64_t longest_group = 4096;

// lavapipe cuts very long loops short, and a dynamic row is not known to be long until the call.
constexpr int64_t longest_software_row = int64_t{1} << 22;

// As a group norm or an instance norm is.
bool is_of_image(const Node& row) { return row.norm == Norm::standard && row.axes.size() > 1; }

class RowSplitter {
 public:
  RowSplitter(Graph& graph, Node row) : graph_(graph), row_(std::move(row)) {
    const auto rank = static_cast<int>(row_.shape.size());
    kept_ = row_.shape;
    inside_ = variables(row_.shape);
    outside_ = inside_;
    for (int axis : row_.axes) {
      inside_[axis] = Expr::index(rank + static_cast<int>(inner_.size()), row_.shape[axis]);
      inner_.push_back(row_.shape[axis]);
      kept_[axis] = 1;
      outside_[axis] = 0;
    }
  }

  Term normalised() {
    const Term& x = row_.operands[Role::element];
    if (row_.norm == Norm::rms) return x * apply(Op::rsqrt, {mean(x * x) + row_.epsilon});
    if (row_.norm == Norm::standard) return standardised(x);
    const Term shifted = x - reduce(Op::maximum, x, 1.0);
    const Term sum = reduce(Op::add, apply(Op::exp, {shifted}), 1.0);
    if (row_.norm == Norm::softmax) return apply(Op::exp, {shifted}) / sum;
    return shifted - apply(Op::log, {sum});
  }

 private:
  Term standardised(const Term& x) {
    const auto rank = static_cast<int>(kept_.size());
    Index inside = inside_;
    const Index steps = variables(inner_, rank + 1);
    for (size_t i = 0; i < steps.size(); ++i) inside[row_.axes[i]] = steps[i];
    const Term moment = Term::result(DType::float32);
    const Term is_variance = Term::index(Expr::index(rank, 2), DType::boolean);
    const NodeId id =
        graph_.add({.kind = Kind::moments,
                    .shape = joined(kept_, {2}),
                    .inner = inner_,
                    .operands = {{Role::element, substitute(x, inside)}},
                    .body = select(is_variance, apply(Op::rsqrt, {moment + row_.epsilon}), moment),
                    .sources = row_.sources});
    return (x - graph_.load(id, joined(outside_, {0}))) * graph_.load(id, joined(outside_, {1}));
  }

  Term mean(const Term& term) {
    return reduce(Op::add, term, Term::host_real(Real::of(1.0) / Real::of(numel(inner_))));
  }

  Term reduce(Op op, const Term& term, const Term& scale) {
    const NodeId id = graph_.add({.kind = Kind::reduce,
                                  .shape = kept_,
                                  .inner = inner_,
                                  .operands = {{Role::element, substitute(term, inside_)}},
                                  .body = Term::result(DType::float32) * scale,
                                  .combine = op,
                                  .sources = row_.sources});
    return graph_.load(id, outside_);
  }

  Graph& graph_;
  Node row_;
  Shape kept_;
  Shape inner_;
  Index inside_;
  Index outside_;
};

}  // namespace

void split_long_rows(Graph& graph, const Target& target) {
  for (size_t id = 0, count = graph.nodes.size(); id < count; ++id) {
    if (graph.nodes[id].kind != Kind::row) continue;
    const Node row = graph.nodes[id];
    Expr length = 1;
    for (int axis : row.axes) length = length * row.shape[axis];
    if (estimate(length, graph.symbols) <= (is_of_image(row) ? longest_group : longest_row)) {
      const Expr short_enough = less_equal(length, longest_software_row);
      if (!target.software || proven(short_enough)) continue;
      graph.requirements.push_back(
          {short_enough,
           "a norm or softmax over {} elements is too long for this device, unless the model is "
           "exported with an example that has over 32768",
           {length}});
      continue;
    }
    const Term value = RowSplitter(graph, row).normalised();
    const Term body = replace(row.body, Term::result(DType::float32), value);
    graph.nodes[id] = {
        .shape = row.shape, .dtype = row.dtype, .body = body, .sources = row.sources};
  }
}

}  // namespace pumice::passes
