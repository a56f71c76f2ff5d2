// Which norms and gates the GEMV kernels can compute along the way.
#include <algorithm>
#include <set>

#include "kernels/matmul/gemv.hpp"
#include "kernels/matmul/grouped_gemm.hpp"

namespace pumice::kernels {
namespace {

class GemvFusionFinder {
 public:
  GemvFusionFinder(const Context& context, const Graph& graph)
      : context_(context),
        graph_(graph),
        readers_(graph.nodes.size()),
        pinned_(graph.nodes.size()),
        found_(graph.nodes.size()) {
    std::vector<bool> overwritten(graph.nodes.size());
    for (const Node& node : graph.nodes) {
      if (node.overwrites) overwritten[*node.overwrites] = true;
    }
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      for (const NodeId input : graph.nodes[id].inputs()) {
        readers_[input].push_back(id);
        if (overwritten[input]) pinned_[id] = true;
      }
    }
    for (const NodeId result : graph.results()) pinned_[result] = true;
  }

  std::vector<GemvFusion> find() {
    const auto count = static_cast<NodeId>(graph_.nodes.size());
    for (NodeId id = 0; id < count; ++id) {
      if (is_gate(id)) found_[readers_[id][0]].gate = id;
    }
    for (NodeId id = 0; id < count; ++id) {
      if (!is_shared_norm(id)) continue;
      for (const NodeId reader : readers_[id]) found_[reader].norm = id;
    }
    return std::move(found_);
  }

 private:
  std::optional<Matmul> gemv_of(NodeId id) const {
    const Node& node = graph_.nodes[id];
    if (node.kind != Kind::matmul || node.constant || numel(node.domain()) == 0) return {};
    auto gemv = Matmul::of(context_, node, id);
    return gemv && gemv->is_gemv() && !groups_rows(*gemv) ? gemv : std::nullopt;
  }

  bool is_movable(NodeId id) const {
    return !graph_.nodes[id].constant && !pinned_[id] && !readers_[id].empty();
  }

  // Whether one kernel can bind what all of these read, and the first one's result.
  bool fit_together(const std::vector<NodeId>& ids) const {
    std::set<TensorId> tensors;
    int bindings = 0;
    for (const NodeId id : ids) {
      for (const NodeId input : graph_.nodes[id].inputs()) tensors.insert(input);
    }
    for (const NodeId id : ids) tensors.erase(id);
    tensors.insert(ids[0]);
    for (const TensorId id : tensors)
      bindings += shader::pieces_of(context_.tensor(id), context_.target, context_.shapes);
    return bindings <= std::min(context_.target.storage_buffers, context_.target.sampled_images);
  }

  bool is_gate(NodeId id) const {
    if (!is_movable(id) || readers_[id].size() != 1 || found_[id].gate) return false;
    const NodeId reader = readers_[id][0];
    const auto gate = gemv_of(id);
    const auto gemv = gate ? gemv_of(reader) : std::nullopt;
    if (!gemv || found_[reader].gate || gate->node.body.type() != DType::float32) return false;
    const Node& node = gemv->node;
    const Term own = graph_.load(id, variables(node.shape));
    const auto reads_elsewhere = [&](const Term& term) {
      return std::ranges::any_of(loads_of(term), [&](const Term& load) {
        return load.node() == id && (load != own || term != node.body);
      });
    };
    return gate->node.domain() == node.domain() && gate->a == gemv->a &&
           gate->n.dims == gemv->n.dims && gate->m.dims == gemv->m.dims &&
           gate->batch.dims == gemv->batch.dims &&
           std::ranges::none_of(node.terms(), reads_elsewhere) &&
           bits_per_weight(*gate) == bits_per_weight(*gemv) && fit_together({reader, id});
  }

  // Whether the GEMV's row is all of the norm, and nothing else of it reads that.
  bool takes_row(NodeId reader, NodeId norm) const {
    const auto gemv = gemv_of(reader);
    const Expr length = graph_.nodes[norm].shape.back();
    if (!gemv || gemv->a.op() != Op::load || gemv->a.node() != norm ||
        gemv->k.sizes != Shape{length} ||
        gemv->a.exprs().back() != Expr::index(gemv->k.dims[0], length) ||
        length % (128 / bits_per_weight(*gemv)) != 0) {
      return false;
    }
    const std::vector<NodeId> others =
        Node{.operands = {{Role::rhs, gemv->b}}, .body = gemv->node.body}.inputs();
    // Each group repeats the norm, which in a very wide GEMV costs more than a dispatch.
    const int64_t columns = context_.estimate(gemv->batch.extent() * gemv->n.extent());
    std::vector<NodeId> together{reader, norm};
    if (found_[reader].gate) together.push_back(*found_[reader].gate);
    return columns <= 32768 && std::ranges::count(others, norm) == 0 && fit_together(together);
  }

  bool is_shared_norm(NodeId id) const {
    const Node& node = graph_.nodes[id];
    const bool is_norm = node.norm == Norm::rms || node.norm == Norm::standard;
    if (node.kind != Kind::row || !is_norm || !is_movable(id) ||
        node.axes != std::vector{static_cast<int>(node.shape.size()) - 1} ||
        node.body.type() != DType::float32 || !node.shape.back().constant()) {
      return false;
    }
    // The row, its padding, and room for the sums of the group's threads.
    const int64_t shared_bytes = 4 * node.shape.back().offset() + 128 + 16 * context_.group_size();
    return shared_bytes <= context_.target.shared_bytes &&
           std::ranges::all_of(readers_[id],
                               [&](NodeId reader) { return takes_row(reader, id); }) &&
           context_.shapes.holds(less_equal(numel(node.shape), node.shape.back()));
  }

  const Context& context_;
  const Graph& graph_;
  std::vector<std::vector<NodeId>> readers_;
  /// Must be computed where it stands: an output, or a reader of state that is then overwritten.
  std::vector<bool> pinned_;
  std::vector<GemvFusion> found_;
};

}  // namespace

std::vector<GemvFusion> find_gemv_fusions(const Context& context, const Graph& graph) {
  return GemvFusionFinder(context, graph).find();
}

}  // namespace pumice::kernels
