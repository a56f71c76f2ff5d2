// A layout is mostly one choice: the packed dimension. Matmuls and rows want their operands packed
// along what they sum over, and other nodes follow their largest input.
#include <algorithm>

#include "ir/symbolic/polynomial.hpp"
#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

constexpr int no_preference = -1;

// Padding a shorter dimension would waste more memory than aligned quads save time.
constexpr int64_t shortest_padded = 16;

// The dimension of a load's tensor that index variable `id` steps through one by one.
int dim_walked_by(const Term& load, int id) {
  for (auto dim = static_cast<int>(load.exprs().size()); dim-- > 0;) {
    for (const Monomial& monomial : load.exprs()[dim].monomials()) {
      const Atom& atom = *monomial.factors.front();
      const bool steps = monomial.coefficient == 1 && monomial.factors.size() == 1;
      // The remainder of a long run through a reshaped dimension steps too, for a while.
      const bool wraps = atom.kind == Atom::Kind::mod && atom.indices == uint64_t{1} << id &&
                         atom.args[1].range().min >= 8 && atom.args[1] % 4 == 0;
      if (steps && (wraps || (atom.kind == Atom::Kind::index && atom.id == id))) return dim;
    }
  }
  return no_preference;
}

// The index variable along which the node's kernel reads quads of an operand.
int quad_variable(const Node& node, Role role) {
  const auto rank = static_cast<int>(node.shape.size());
  switch (node.kind) {
    case Kind::matmul:
      return rank + last_long_dim(node.inner);
    case Kind::row:
    case Kind::fourier:
    case Kind::scan:
      return node.axes.size() == 1 ? node.axes[0] : no_preference;
    case Kind::sort:
      return rank;
    case Kind::attention:
      if (role == Role::query || role == Role::key) return rank + 1;
      return role == Role::value ? rank - 1 : rank;
    default:
      return no_preference;
  }
}

// A texture gives whole quads, so a map that reads several neighbours in one tensor, as resampling
// does, prefers it packed along a dimension that the filter does not move along.
void prefer_unfiltered_dim(const Graph& graph, const Node& map, std::vector<int>& preferred) {
  const std::vector<Term> loads = loads_of(map.body);
  if (loads.size() < 2 || map.inputs().size() != 1 || preferred[loads[0].node()] != no_preference)
    return;
  const Shape& shape = graph.nodes[loads[0].node()].shape;
  for (size_t dim = 0; dim < std::min(shape.size(), map.shape.size()); ++dim) {
    const Expr own = Expr::index(static_cast<int>(dim), map.shape[dim]);
    auto passes_through = [&](const Term& load) { return load.exprs()[dim] == own; };
    if (shape[dim].range().max > 2 && std::ranges::all_of(loads, passes_through)) {
      preferred[loads[0].node()] = static_cast<int>(dim);
    }
  }
}

// By node: the packed dimension that its first consumer with a preference would like.
std::vector<int> find_preferences(const Graph& graph, Storage storage) {
  std::vector<int> preferred(graph.nodes.size(), no_preference);
  for (const Node& node : graph.nodes) {
    if (node.kind == Kind::map && storage == Storage::texture)
      prefer_unfiltered_dim(graph, node, preferred);
    for (const Role role : node.operands.roles()) {
      const int id = quad_variable(node, role);
      if (id == no_preference) continue;
      for (const Term& load : loads_of(node.operands[role])) {
        if (preferred[load.node()] == no_preference)
          preferred[load.node()] = dim_walked_by(load, id);
      }
    }
  }
  return preferred;
}

// By index variable, how far the largest activation in the term moves.
std::vector<double> strides_in(const Graph& graph, const Term& term, size_t count) {
  const std::vector<Term> loads = loads_of(term);
  const auto largest = std::ranges::max_element(loads, {}, [&](const Term& load) {
    const Node& source = graph.nodes[load.node()];
    return std::pair(!source.constant, estimate(numel(source.shape), graph.symbols));
  });
  if (largest == loads.end()) return std::vector<double>(count);
  const Node& source = graph.nodes[largest->node()];
  return strides_of(*largest, count, source.layout.strides(source.shape), graph.symbols);
}

// The packed dimension that suits the node's own kernel: N for a matmul, and otherwise the one
// along which its largest input has the shortest stride.
int natural_dim(const Graph& graph, const Node& node) {
  const auto rank = static_cast<int>(node.shape.size());
  if (node.kind == Kind::matmul) {
    for (int dim = rank; dim-- > 0;) {
      if (depends_on(node.operands[Role::rhs], dim) && can_pack(node, dim)) return dim;
    }
  }
  if (node.kind == Kind::sort) return node.axes[0];
  // These read at positions that come from data, so strides tell nothing.
  if (node.kind == Kind::search || node.operands.has(Role::step_limit)) {
    return last_long_dim(node.shape);
  }
  const std::vector<double> strides = strides_in(graph, node.terms().front(), rank);
  int best = no_preference;
  auto cost = [&](int dim) {
    return std::pair(node.shape[dim] == 1, strides[dim] == 0 ? 1e30 : strides[dim]);
  };
  for (int dim = rank; dim-- > 0;) {
    if (can_pack(node, dim) && (best == no_preference || cost(dim) < cost(best))) best = dim;
  }
  return best == no_preference ? rank - 1 : best;
}

int forced_dim(const Node& node, Packing packing) {
  const int from_end = packing == Packing::width ? 1 : packing == Packing::height ? 2 : 3;
  const int dim = static_cast<int>(node.shape.size()) - from_end;
  return packing != Packing::automatic && dim >= 0 && can_pack(node, dim) ? dim : no_preference;
}

Layout layout_for(const Graph& graph, const Node& node, int preferred, const Options& options) {
  if (node.shape.empty()) return node.layout;
  if (const int dim = forced_dim(node, options.packing); dim != no_preference)
    return packed_along(node, dim, true);
  const bool granted = preferred != no_preference && can_pack(node, preferred);
  const int dim = granted ? preferred : natural_dim(graph, node);
  const bool may_be_dense = node.kind == Kind::map || node.kind == Kind::reduce;
  return packed_along(node, dim,
                      granted || !may_be_dense || node.shape[dim].range().max >= shortest_padded);
}

// Reorders the dimensions of a matmul's K so that the one which is contiguous in `lhs` comes last,
// as a patch embedding of an NCHW image needs. Returns whether the last one is then contiguous.
bool sum_contiguously(const Graph& graph, Node& node) {
  const size_t rank = node.shape.size();
  const size_t last = rank + node.inner.size() - 1;
  const std::vector<double> strides = strides_in(graph, node.operands[Role::lhs], last + 1);
  if (strides[rank + last_long_dim(node.inner)] == 1) return true;
  const auto unit = std::ranges::find(strides.begin() + rank, strides.end(), 1.0);
  if (unit == strides.end() || node.inner[unit - strides.begin() - rank] % 8 != 0) return false;
  const size_t moved = unit - strides.begin();
  std::rotate(node.inner.begin() + (moved - rank), node.inner.begin() + (moved - rank) + 1,
              node.inner.end());
  Index index = variables(node.shape);
  for (size_t id = rank; id <= last; ++id) {
    const size_t now = id < moved ? id : id == moved ? last : id - 1;
    index.push_back(Expr::index(static_cast<int>(now), node.inner[now - rank]));
  }
  node.transform([&](const Term& term) { return substitute(term, index); });
  return true;
}

// Makes the matmul read a copy that is packed along K in place of this load of its `lhs`.
void repack(Graph& graph, NodeId id, const Term& load) {
  const Node& node = graph.nodes[id];
  const int dim = dim_walked_by(load, quad_variable(node, Role::lhs));
  if (dim == no_preference || graph.nodes[load.node()].constant) return;
  const DType stored = graph.nodes[load.node()].layout.dtype;
  const DType dtype = node.half_operands && is_float(stored) ? DType::float16 : stored;
  const NodeId copy = add_copy(graph, load.node());
  graph.nodes[copy].layout.dtype = dtype;
  graph.nodes[copy].layout = packed_along(graph.nodes[copy], dim, true);
  Operands& operands = graph.nodes[id].operands;
  operands.set(Role::lhs, replace(operands[Role::lhs], load, graph.load(copy, load.exprs())));
}

void make_lhs_contiguous(Graph& graph, NodeId id, bool may_copy) {
  Node& node = graph.nodes[id];
  const std::vector<Term> loads = loads_of(node.operands[Role::lhs]);
  if (loads.size() > 1 && only_moves(node.operands[Role::lhs])) {
    // The parts of a concatenation each have their own layout.
    const int k = quad_variable(node, Role::lhs);
    for (const Term& load : loads) {
      if (may_copy && strides_in(graph, load, k + 1)[k] != 1) repack(graph, id, load);
    }
    return;
  }
  // A convolution reads each element many times, so a channels-last copy of its input soon pays.
  // With four channels or fewer, as in an RGB image, it would not.
  if (!sum_contiguously(graph, node) && may_copy && loads.size() == 1 && node.inner.size() > 1 &&
      node.inner.back().range().min > 4) {
    repack(graph, id, loads[0]);
  }
}

// A last inner dimension of 1 would be padded to a quad, three quarters of it zeros.
void drop_unit_inner(Node& node) {
  while (node.inner.size() > 1 && node.inner.back() == 1) node.inner.pop_back();
}

}  // namespace

void choose_layouts(Graph& graph, const Options& options) {
  const std::vector<int> preferred = find_preferences(graph, options.storage);
  const std::vector<bool> is_output = mark_outputs(graph);
  const bool forced = options.packing != Packing::automatic || options.storage == Storage::texture;
  for (NodeId id = 0; id < std::ssize(preferred); ++id) {
    if (graph.nodes[id].kind == Kind::matmul) {
      drop_unit_inner(graph.nodes[id]);
      make_lhs_contiguous(graph, id, !forced);
    }
    Node& node = graph.nodes[id];
    if (node.terms().empty() || (node.constant && node.kind == Kind::map)) continue;
    if (is_output[id]) {
      node.layout = packed_along(node, last_long_dim(node.shape), false);
      continue;
    }
    node.layout = layout_for(graph, node, preferred[id], node.constant ? Options{} : options);
    if (options.storage == Storage::texture && !node.constant)
      node.layout.storage = Storage::texture;
  }
}

}  // namespace pumice::passes
