// Which norms, maps and gates the GEMV kernels can compute along the way.
#include <algorithm>
#include <set>

#include "kernels/matmul/gemv.hpp"
#include "kernels/matmul/grouped_gemm.hpp"

namespace pumice::kernels {
namespace {

// So many loads for each compute unit take about as long as a dispatch.
constexpr int64_t loads_worth_a_dispatch = 16384;
// A workgroup has at least so many columns, and computes its prologue once for them.
constexpr int64_t columns_per_group = 8;

class GemvFusionFinder {
 public:
  GemvFusionFinder(const Context& context, const Graph& graph)
      : context_(context),
        graph_(graph),
        readers_(graph.nodes.size()),
        reads_old_state_(graph.nodes.size()),
        is_result_(graph.nodes.size()),
        found_(graph.nodes.size()) {
    std::vector<bool> overwritten(graph.nodes.size());
    for (const Node& node : graph.nodes) {
      if (node.overwrites) overwritten[*node.overwrites] = true;
    }
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      for (const NodeId input : graph.nodes[id].inputs()) {
        readers_[input].push_back(id);
        if (overwritten[input]) reads_old_state_[id] = true;
      }
    }
    for (const NodeId result : graph.results()) is_result_[result] = true;
  }

  std::vector<GemvFusion> find() {
    const auto count = static_cast<NodeId>(graph_.nodes.size());
    for (NodeId id = 0; id < count; ++id) {
      if (!is_gate(id)) continue;
      found_[readers_[id][0]].gate = id;
      found_[id].is_absorbed = true;
    }
    for (NodeId id = 0; id < count; ++id) {
      const bool is_norm = is_shared_norm(id);
      size_t takers = 0;
      for (const NodeId reader : readers_[id]) {
        if (!is_norm && !takes_map(reader, id)) continue;
        found_[reader].prologue = id;
        ++takers;
      }
      found_[id].is_absorbed |= is_movable(id) && takers == readers_[id].size();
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
    return !graph_.nodes[id].constant && !reads_old_state_[id] && !is_result_[id] &&
           !readers_[id].empty();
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

  // Whether the GEMV's row is a load of `source`, which it could compute in shared memory instead.
  bool has_room_for(const Matmul& gemv, NodeId source) const {
    const Expr length = numel(gemv.k.sizes);
    if (gemv.a.op() != Op::load || gemv.a.node() != source || !length.constant() ||
        gemv.k.dims.size() != 1 || length % (128 / bits_per_weight(gemv)) != 0 ||
        graph_.nodes[source].body.type() != DType::float32) {
      return false;
    }
    const std::vector<NodeId> others =
        Node{.operands = {{Role::rhs, gemv.b}}, .body = gemv.node.body}.inputs();
    std::vector<NodeId> together{gemv.out, source};
    if (found_[gemv.out].gate) together.push_back(*found_[gemv.out].gate);
    // The row, its padding, and room for the sums of the group's threads.
    const int64_t shared_bytes = 4 * length.offset() + 128 + 16 * context_.group_size();
    return shared_bytes <= context_.target.shared_bytes &&
           std::ranges::count(others, source) == 0 && fit_together(together);
  }

  int64_t columns_of(const Matmul& gemv) const {
    return context_.estimate(gemv.batch.extent() * gemv.n.extent());
  }

  // Whether the GEMV's row is all of the norm.
  bool takes_norm(NodeId reader, NodeId norm) const {
    const auto gemv = gemv_of(reader);
    const Expr length = graph_.nodes[norm].shape.back();
    // Each group repeats the norm, which in a very wide GEMV costs more than a dispatch.
    return gemv && has_room_for(*gemv, norm) && gemv->k.sizes == Shape{length} &&
           gemv->a.exprs().back() == Expr::index(gemv->k.dims[0], length) &&
           columns_of(*gemv) <= 32768;
  }

  bool is_shared_norm(NodeId id) const {
    const Node& node = graph_.nodes[id];
    const bool is_norm = node.norm == Norm::rms || node.norm == Norm::standard;
    return node.kind == Kind::row && is_norm && is_movable(id) &&
           node.axes == std::vector{static_cast<int>(node.shape.size()) - 1} &&
           std::ranges::all_of(readers_[id],
                               [&](NodeId reader) { return takes_norm(reader, id); }) &&
           context_.shapes.holds(less_equal(numel(node.shape), node.shape.back()));
  }

  // The map may have other readers. It then runs beside the GEMV, and not before it, as the cell
  // of a recurrent layer does.
  bool takes_map(NodeId reader, NodeId map) const {
    const Node& node = graph_.nodes[map];
    if (node.kind != Kind::map || node.constant || node.overwrites || reads_old_state_[map] ||
        contains(node.body, Op::check)) {
      return false;
    }
    const auto gemv = gemv_of(reader);
    if (!gemv || !has_room_for(*gemv, map)) return false;
    const auto loads = std::ssize(loads_of(substitute(node.body, gemv->a.exprs())));
    return columns_of(*gemv) / columns_per_group * gemv->k.extent().offset() * loads <=
           loads_worth_a_dispatch * context_.target.compute_units;
  }

  const Context& context_;
  const Graph& graph_;
  std::vector<std::vector<NodeId>> readers_;
  /// Such a node must be computed where it stands, as the state is then overwritten.
  std::vector<bool> reads_old_state_;
  std::vector<bool> is_result_;
  std::vector<GemvFusion> found_;
};

}  // namespace

std::vector<GemvFusion> find_gemv_fusions(const Context& context, const Graph& graph) {
  return GemvFusionFinder(context, graph).find();
}

}  // namespace pumice::kernels
