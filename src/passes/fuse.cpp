// Fewer, larger kernels: each dispatch costs microseconds, and each tensor a trip through memory.
#include <algorithm>
#include <bit>
#include <set>

#include "ir/symbolic/polynomial.hpp"
#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

bool rereads_operands(const Node& node) {
  return node.kind == Kind::matmul || node.kind == Kind::attention;
}

bool reads(const Term& term, NodeId source) {
  return std::ranges::count(loads_of(term), source, &Term::node) > 0;
}

/// What one element of a map costs.
struct Work {
  int loads = 0;
  int arithmetic = 0;
  bool gathers = false;
};

Work work_of(const Term& body) {
  Work work;
  visit(body, [&](const Term& part) {
    const Op op = part.op();
    work.loads += int{op == Op::load};
    work.arithmetic += traits_of(op).cost;
    work.gathers |= std::ranges::any_of(part.exprs(), has_data);
  });
  return work;
}

// Whether the map picks whole matrices from a stack of weights, as a mixture of experts does. A
// matmul reads those where they lie.
bool picks_matrices(const Graph& graph, const Node& map) {
  if (map.kind != Kind::map || map.constant) return false;
  uint64_t picking = 0;
  std::vector<Term> picks;
  const std::vector<Term> loads = loads_of(map.body);
  for (const Term& load : loads) {
    for (const auto& index : data_indices_of(load)) {
      picking |= index->indices;
      std::ranges::copy(loads_of(*index->value), std::back_inserter(picks));
    }
  }
  const auto is_weight_or_pick = [&](const Term& load) {
    return graph.nodes[load.node()].constant || std::ranges::find(picks, load) != picks.end();
  };
  return !picks.empty() && std::popcount(map.body.indices() & ~picking) >= 2 &&
         std::ranges::all_of(loads, is_weight_or_pick) &&
         (only_moves(without_rounding(map.body)) || unpacks_weights(graph, map.body));
}

// A view, here, is any map that is as cheap to compute again as to load. Dequantising counts as
// one, so that the weights stay packed in memory.
bool is_view(const Graph& graph, const Node& node) {
  if (node.kind != Kind::map) return false;
  if (node.constant && unpacks_weights(graph, node.body)) return true;
  const Work work = work_of(node.body);
  if (work.gathers) return picks_matrices(graph, node);
  return work.loads == 0 ? work.arithmetic <= 6 : work.loads == 1 && work.arithmetic == 0;
}

std::set<int> faults_checked(const Node& node) {
  std::set<int> faults;
  for (const Term& term : node.terms()) {
    if (!contains(term, Op::check)) continue;
    visit(term, [&](const Term& part) {
      if (part.op() == Op::check) faults.insert(part.slot());
    });
  }
  return faults;
}

bool checks_result(const Term& term) {
  bool found = false;
  visit(term,
        [&](const Term& part) { found |= part.op() == Op::check && contains(part, Op::result); });
  return found;
}

// A conversion to 16 bits is best done by the producer, which then writes half as much.
bool casts_to_16_bits(const Graph& graph, const Node& view) {
  if (view.constant || view.body.op() != Op::cast || size_of(view.dtype) != 2) return false;
  const Term& wide = view.body.args()[0];
  return wide.op() == Op::load && wide.target() == DType::float32 &&
         graph.nodes[wide.node()].kind != Kind::input;
}

// Computes the map `source` inside `node`, if the result is within the budget.
bool try_inline(const Graph& graph, Node& node, NodeId source, const Budget& budget) {
  const Node& map = graph.nodes[source];
  Node fused = node;
  replace_loads(fused, source, [&](const Index& index) { return substitute(map.body, index); });
  if (!budget.admits(graph, fused)) return false;
  // A map may ignore an index that it is read at, as a fill does, and its check would go too.
  if (!std::ranges::includes(faults_checked(fused), faults_checked(node))) return false;
  add_sources(fused, map);
  node = std::move(fused);
  return true;
}

// Inverts a load that only permutes and reshapes. Given the load's index into `source` as a
// function of an index into `shape`, returns the index into `shape` as a function of one into
// `source`. Returns nothing for any other load.
std::optional<Index> inverse_of(const Term& load, const Shape& shape, const Shape& source) {
  if (shape == source && load.exprs() == variables(shape)) return load.exprs();
  if (numel(shape) != numel(source)) return std::nullopt;
  const Index forward = variables(shape);
  const Expr position = flatten(variables(source), source);
  Expr rest = flatten(load.exprs(), source);
  Index inverse(shape.size());
  Expr stride = 1;
  while (rest != 0) {
    const auto next = std::ranges::find_if(forward, [&](const Expr& variable) {
      return (rest.indices() & variable.indices()) != 0 &&
             ((rest - variable * stride).indices() & variable.indices()) == 0;
    });
    if (next == forward.end()) return std::nullopt;
    const size_t dim = next - forward.begin();
    rest = rest - *next * stride;
    inverse[dim] = rest == 0 ? position / stride : position / stride % shape[dim];
    stride = stride * shape[dim];
  }
  return stride == numel(source) ? std::optional(inverse) : std::nullopt;
}

// Appends the map `id` to its producer's epilogue, and leaves a view of the producer in its place.
bool try_epilogue(Graph& graph, NodeId id, NodeId producer, const Budget& budget) {
  const Node map = graph.nodes[id];
  std::vector<Term> loads = loads_of(map.body);
  std::erase_if(loads, [&](const Term& load) { return load.node() != producer; });
  if (loads.size() != 1) return false;
  Node fused = graph.nodes[producer];

  // A marker holds the producer's place while the map moves to the producer's index variables.
  const Term marker = Term::result(fused.dtype, 1);
  const Term epilogue = replace(map.body, loads[0], marker);
  // Kernels also run the epilogue on padding, whose values they drop. An index check on those would
  // report errors that are not there.
  if (checks_result(epilogue)) return false;
  // A function of the element alone does not care in what order the elements are read.
  const bool ignores_index = epilogue.indices() == 0 && !contains(epilogue, Op::check) &&
                             !contains(epilogue, Op::guard) &&
                             numel(map.shape) == numel(fused.shape);
  const auto inverse = ignores_index ? Index{} : inverse_of(loads[0], map.shape, fused.shape);
  if (!inverse) return false;
  fused.body = replace(substitute(epilogue, *inverse), marker, fused.body);
  fused.dtype = map.dtype;
  add_sources(fused, map);
  if (!budget.admits(graph, fused)) return false;
  graph.nodes[producer] = std::move(fused);
  graph.nodes[id].body = graph.load(producer, loads[0].exprs());
  graph.nodes[id].sources.clear();
  return true;
}

// Whether computing `source` at each of the node's loads from it would repeat much work.
bool repeats_work(const Graph& graph, const Node& node, NodeId source) {
  const Node& map = graph.nodes[source];
  int64_t reads = 0;
  for (const Term& term : node.terms()) {
    const bool in_loop = node.kind != Kind::map && term != node.body;
    // A sort reads a row once, and not once for each of its results.
    if (in_loop && node.kind == Kind::sort) continue;
    const int64_t times = estimate(in_loop ? numel(node.inner) : 1, graph.symbols);
    reads += times * std::ranges::count(loads_of(term), source, &Term::node);
  }
  const int64_t size = estimate(numel(map.shape), graph.symbols);
  const int64_t computed = reads * estimate(numel(node.shape), graph.symbols);
  const Work work = work_of(map.body);
  // A concatenation's formula has a load per input, but each element executes only one of them.
  const bool cheap = only_moves(map.body) || (work.loads <= 2 && work.arithmetic <= 4);
  const bool selects_input = node.kind == Kind::map && reads == 1 && node.body.op() == Op::guard;
  return computed > size && !selects_input && !(cheap && reads <= 2);
}

bool belongs_inside(const Graph& graph, const Node& node, NodeId source) {
  const Node& map = graph.nodes[source];
  if (map.kind != Kind::map || (map.constant && !node.constant)) return false;
  // A matmul loads each element of its operands many times, and would repeat fused work as often.
  auto in_operand = [&](const Term& operand) { return reads(operand, source); };
  if (rereads_operands(node) && std::ranges::any_of(node.operands, in_operand)) return false;
  return !repeats_work(graph, node, source);
}

// A concatenation is a tree of two-way choices. Where it is too large for one kernel, this marks
// the subtrees to be stored. It cuts from the leaves up, so that they are alike and share a
// pipeline.
std::vector<bool> cut_concatenations(const Graph& graph) {
  const std::vector<int> readers = count_readers(graph);
  std::vector<bool> stored(graph.nodes.size());
  // How many loads each node would make, with all that can move into it.
  std::vector<int> loads(graph.nodes.size(), 1);
  for (NodeId id = 0; id < std::ssize(loads); ++id) {
    const Node& node = graph.nodes[id];
    if (node.kind != Kind::map) continue;
    const std::vector<Term> own = loads_of(node.body);
    int total = 0;
    for (const Term& load : own) total += readers[load.node()] == 1 ? loads[load.node()] : 1;
    if (total > Budget::most_loads && node.body.op() == Op::guard) {
      for (const Term& load : own) stored[load.node()] = loads[load.node()] > 2;
      total = static_cast<int>(own.size());
    }
    loads[id] = std::min(total, Budget::most_loads);
  }
  return stored;
}

}  // namespace

void fuse_views_and_epilogues(Graph& graph, const Budget& budget, bool last) {
  // Views are inlined first, so that the count of readers below is of kernels that will really run.
  for (Node& node : graph.nodes) {
    for (NodeId input : node.inputs()) {
      const Node& source = graph.nodes[input];
      if (!is_view(graph, source) || (!last && casts_to_16_bits(graph, source))) continue;
      // Quantised weights must stay packed, even if their scales then have to share a binding.
      Budget allowed = budget;
      if (unpacks_weights(graph, source.body) || picks_matrices(graph, source)) {
        allowed.inputs += source.constant ? 1 : 2;
      }
      try_inline(graph, node, input, allowed);
    }
  }
  compact(graph);

  std::vector<int> readers = count_readers(graph);
  std::vector<bool> became_view(readers.size());
  for (NodeId id = 0; id < std::ssize(readers); ++id) {
    for (NodeId input : graph.nodes[id].inputs()) {
      if (became_view[input]) try_inline(graph, graph.nodes[id], input, budget);
    }
    const Node& node = graph.nodes[id];
    if (node.kind != Kind::map || node.constant || node.body.op() == Op::load) continue;
    std::vector<NodeId> producers = node.inputs();
    std::erase_if(producers, [&](NodeId input) {
      const Node& producer = graph.nodes[input];
      return producer.operands.empty() || producer.constant || readers[input] != 1;
    });
    // Prefer the producer that runs last: the epilogue's other inputs are ready by then.
    std::ranges::sort(producers, std::greater{});
    for (NodeId producer : producers) {
      if (!try_epilogue(graph, id, producer, budget)) continue;
      readers[producer] = readers[id];
      became_view[id] = true;
      break;
    }
  }
  compact(graph);
}

void fuse_maps(Graph& graph, const Budget& budget) {
  // Backwards, so that the branches of a diamond have joined by the time their source comes up.
  std::vector<std::set<NodeId>> readers(graph.nodes.size());
  const std::vector<bool> is_output = mark_outputs(graph);
  const std::vector<bool> stored = cut_concatenations(graph);
  for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
    NodeId home = id;
    if (!is_output[id] && !stored[id] && readers[id].size() == 1) {
      const NodeId reader = *readers[id].begin();
      Node& node = graph.nodes[reader];
      if (belongs_inside(graph, node, id) && try_inline(graph, node, id, budget)) home = reader;
    }
    for (NodeId input : graph.nodes[id].inputs()) readers[input].insert(home);
  }
  compact(graph);
}

}  // namespace pumice::passes
