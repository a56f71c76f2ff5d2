// A concatenation of channels, as in a dense block or a skip connection, is not stored if only
// convolutions on matrix cores read it. Those load each pixel once, and choose among the parts as
// they do. A GEMM would choose again for each tap and each tile, which takes longer than the copy.
#include <algorithm>
#include <set>

#include "ir/symbolic/polynomial.hpp"
#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

// Kernels load so many elements along K at once.
constexpr int load_width = 8;

bool is_concatenation(const Graph& graph, const Node& node) {
  if (node.kind != Kind::map || node.body.op() != Op::guard || !only_moves(node.body)) return false;
  const std::vector<NodeId> parts = node.inputs();
  return parts.size() > 1 &&
         std::ranges::none_of(parts, [&](NodeId part) { return graph.nodes[part].constant; });
}

// Whether each choice in the term goes by the variable `k` alone, and is the same within a load.
bool has_seams_between_loads(const Term& term, int k, const Expr& extent) {
  const auto at_element = [&](const Expr& seam, int element) {
    Index index(k + 1);
    index[k] = load_width * Expr::index(k, extent / load_width) + element;
    return substitute(seam, index);
  };
  bool aligned = extent % load_width == 0;
  visit(term, [&](const Term& part) {
    if (part.op() != Op::guard) return;
    const Expr& seam = part.exprs()[0];
    aligned &= seam.indices() == uint64_t{1} << k && !has_data(seam) &&
               at_element(seam, 0) == at_element(seam, load_width - 1);
  });
  return aligned;
}

// Whether each direction of its window moves the image as one of the result's last dimensions does.
bool has_stride_1(const Node& convolution) {
  const auto rank = static_cast<int>(convolution.shape.size());
  const auto directions = static_cast<int>(convolution.inner.size()) - 1;
  if (directions < 1 || directions > 2 || rank < directions + 2 ||
      numel(convolution.inner) == convolution.inner.back()) {
    return false;
  }
  Index index = variables(convolution.domain());
  for (int d = 0; d < directions; ++d) {
    index[rank - directions + d] = index[rank - directions + d] + index[rank + d];
    index[rank + d] = 0;
  }
  return substitute(convolution.operands[Role::lhs], index) == convolution.operands[Role::lhs];
}

std::optional<Node> reading_parts(const Graph& graph, Node matmul, NodeId source,
                                  const Budget& budget) {
  if (matmul.kind != Kind::matmul || !only_moves(matmul.operands[Role::lhs]) ||
      !has_stride_1(matmul)) {
    return std::nullopt;
  }
  const auto k = static_cast<int>(matmul.shape.size()) + last_long_dim(matmul.inner);
  const Expr extent = matmul.domain()[k];
  bool aligned = true;
  const Term lhs = rewrite(matmul.operands[Role::lhs], [&](const Term& part) {
    if (part.op() != Op::load || part.node() != source) return part;
    Term choice = substitute(graph.nodes[source].body, part.exprs());
    aligned &= has_seams_between_loads(choice, k, extent);
    return choice;
  });
  matmul.operands.set(Role::lhs, lhs);
  add_sources(matmul, graph.nodes[source]);
  const bool still_reads = std::ranges::count(matmul.inputs(), source) > 0;
  return aligned && !still_reads && budget.admits(graph, matmul) ? std::optional(matmul)
                                                                 : std::nullopt;
}

}  // namespace

void fuse_concatenations(Graph& graph, const Budget& budget, Precision precision) {
  if (!budget.target.has(Feature::matrices)) return;
  const std::vector<bool> is_output = mark_outputs(graph);
  // Backwards, as a longer concatenation reads the shorter ones.
  std::vector<std::set<NodeId>> readers(graph.nodes.size());
  for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
    std::vector<std::pair<NodeId, Node>> fused;
    const bool in_halves = precision != Precision::model || graph.nodes[id].dtype == DType::float16;
    if (in_halves && !is_output[id] && is_concatenation(graph, graph.nodes[id])) {
      for (const NodeId reader : readers[id]) {
        auto node = reading_parts(graph, graph.nodes[reader], id, budget);
        if (node) fused.emplace_back(reader, std::move(*node));
      }
    }
    // If one reader needs it stored, the others may as well read that.
    const bool vanishes = !fused.empty() && fused.size() == readers[id].size();
    const std::set<NodeId> homes = vanishes ? readers[id] : std::set{id};
    for (const NodeId input : graph.nodes[id].inputs()) {
      readers[input].insert(homes.begin(), homes.end());
    }
    if (!vanishes) continue;
    for (auto& [reader, node] : fused) graph.nodes[reader] = std::move(node);
  }
  compact(graph);
}

}  // namespace pumice::passes
