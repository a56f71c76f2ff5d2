// Which neighbours the products with one row can compute along the way.
#include <algorithm>
#include <set>

#include "kernels/matmul/vector_product.hpp"

namespace pumice::kernels {
namespace {

class CompanionFinder {
 public:
  CompanionFinder(const Context& context, const Graph& graph)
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

  std::vector<Companions> find() {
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
  std::optional<Product> vector_product(NodeId id) const {
    const Node& node = graph_.nodes[id];
    if (node.kind != Kind::matmul || node.constant || numel(node.domain()) == 0) return {};
    auto product = Product::of(context_, node, id);
    return product && product->is_vector(context_) ? product : std::nullopt;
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
    const auto gate = vector_product(id);
    const auto product = gate ? vector_product(reader) : std::nullopt;
    if (!product || found_[reader].gate || gate->node.body.type() != DType::float32) return false;
    const Node& node = product->node;
    const Term own = graph_.load(id, variables(node.shape));
    const auto reads_elsewhere = [&](const Term& term) {
      return std::ranges::any_of(loads_of(term), [&](const Term& load) {
        return load.node() == id && (load != own || term != node.body);
      });
    };
    return gate->node.domain() == node.domain() && gate->left == product->left &&
           gate->columns.dims == product->columns.dims && gate->rows.dims == product->rows.dims &&
           gate->batch.dims == product->batch.dims &&
           std::ranges::none_of(node.terms(), reads_elsewhere) &&
           bits_per_weight(context_, *gate) == bits_per_weight(context_, *product) &&
           fit_together({reader, id});
  }

  // Whether the product's row is all of the norm, and nothing else of it reads that.
  bool takes_row(NodeId reader, NodeId norm) const {
    const auto product = vector_product(reader);
    const Expr length = graph_.nodes[norm].shape.back();
    if (!product || product->left.op() != Op::load || product->left.node() != norm ||
        product->depth.sizes != Shape{length} ||
        product->left.exprs().back() != Expr::index(product->depth.dims[0], length) ||
        length % (128 / bits_per_weight(context_, *product)) != 0) {
      return false;
    }
    const std::vector<NodeId> others =
        Node{.operands = {{Role::rhs, product->right}}, .body = product->node.body}.inputs();
    // Each group repeats the norm, which in a very wide product costs more than a dispatch.
    const int64_t columns = context_.estimate(product->batch.extent() * product->columns.extent());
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
  std::vector<Companions> found_;
};

}  // namespace

std::vector<Companions> find_companions(const Context& context, const Graph& graph) {
  return CompanionFinder(context, graph).find();
}

}  // namespace pumice::kernels
