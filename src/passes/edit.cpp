// Small questions and edits that several passes share.
#include <algorithm>
#include <unordered_set>

#include "ir/hash.hpp"
#include "ir/symbolic/polynomial.hpp"
#include "passes/passes.hpp"

namespace pumice::passes {
namespace {

// Past this, a driver's compile time outgrows what fusion saves.
constexpr int most_terms = 300;
constexpr int64_t most_index_weight = 400;

// A load may take a statement for each element of a quad, and each repeats the guards around it.
constexpr int most_guards_around_loads = 6 * Budget::most_loads;

// The size of a term as a shader spells it. What the two sides of a guard share is written out for
// each, and nested guards multiply that. Counting stops at the limit.
struct WrittenSize {
  std::unordered_set<uint64_t> terms;
  int guards_around_loads = 0;

  void add(const Term& term, uint64_t side = 0, int guards = 0) {
    const uint64_t place = hash_combine(side, term.hash());
    if (std::ssize(terms) > 2 * most_terms || !terms.insert(place).second) return;
    if (term.op() == Op::load) guards_around_loads += guards;
    const bool branches = term.op() == Op::guard;
    uint64_t which = 0;
    for (const Term& arg : term.args()) {
      add(arg, branches ? hash_combine(place, which++) : side, guards + int{branches});
    }
  }
};

// Whether the term applies to loaded data a function that is a loop in GLSL: int64 division,
// integer pow or fmod.
bool has_loop(const Term& term) {
  bool found = false;
  visit(term, [&](const Term& part) {
    const bool is_wide = part.type() == DType::int64;
    const bool is_real = part.type() == DType::float32;
    if (!contains(part, Op::load)) return;
    found |= (part.op() == Op::div && is_wide) || (part.op() == Op::pow && !is_real) ||
             (part.op() == Op::fmod && (is_wide || is_real));
  });
  return found;
}

// A bias and a batch norm's scale and shift need only one binding, as `fit_bindings` can join them
// at load.
int bindings_saved_by_joining(const Graph& graph, const Node& node) {
  constexpr int most_joined = 3;
  const auto is_vector = [&](NodeId id) {
    const Node& input = graph.nodes[id];
    const auto long_dims = std::ranges::count_if(input.shape, [](const Expr& n) { return n != 1; });
    return input.constant && is_float(input.dtype) && long_dims <= 1;
  };
  const auto vectors = std::ranges::count_if(Node{.body = node.body}.inputs(), is_vector);
  return node.operands.empty() ? 0 : std::clamp(static_cast<int>(vectors), 1, most_joined) - 1;
}

}  // namespace

Budget::Budget(const Target& target, const Options& options)
    : target(target),
      inputs(std::min(target.storage_buffers - 1, options.storage == Storage::texture
                                                      ? std::min(target.sampled_images, 32)
                                                      : 32)) {}

int Budget::used_by(const Graph& graph, const Node& node) const {
  auto pieces = [&](const Node& tensor) {
    const int64_t bytes = (numel(tensor.shape).range().min + 8) * int64_t(size_of(tensor.dtype));
    return bytes <= target.binding_bytes ? 1 : static_cast<int>(bytes / target.piece_bytes()) + 1;
  };
  int count = pieces(node) - 1;
  for (NodeId input : node.inputs()) count += pieces(graph.nodes[input]);
  // A primitive that takes several dispatches needs one more binding, for its partial results. A
  // scan reads those together with all its inputs, and the others only with their epilogue's.
  if (node.kind == Kind::scan) return count + 1;
  if (node.operands.empty()) return count;
  return std::max(count, static_cast<int>(Node{.body = node.body}.inputs().size()) + 1);
}

bool Budget::admits(const Graph& graph, const Node& node) const {
  // lavapipe ends a thread's loops after 65,535 iterations in all, which such a loop inside the
  // kernel's own would exceed.
  if (target.software && std::ranges::any_of(node.operands, has_loop)) return false;
  int terms = 0;
  int loads = 0;
  int64_t heaviest = 0;
  WrittenSize written;
  for (const Term& term : node.terms()) {
    written.add(term);
    visit(term, [&](const Term& part) {
      ++terms;
      loads += int{part.op() == Op::load || part.op() == Op::check};
      for (const Expr& expr : part.exprs()) {
        if (!expr.on_host()) heaviest = std::max(heaviest, weight(expr));
      }
    });
  }
  return terms <= most_terms && std::ssize(written.terms) <= 2 * most_terms &&
         loads <= most_loads && written.guards_around_loads <= most_guards_around_loads &&
         heaviest <= most_index_weight &&
         used_by(graph, node) - bindings_saved_by_joining(graph, node) <= inputs;
}

std::vector<int> count_readers(const Graph& graph) {
  std::vector<int> readers(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    for (NodeId input : node.inputs()) ++readers[input];
  }
  for (const NodeId result : graph.results()) ++readers[result];
  return readers;
}

std::vector<bool> mark_outputs(const Graph& graph) {
  std::vector<bool> marks(graph.nodes.size());
  for (const NodeId result : graph.results()) marks[result] = true;
  for (size_t id = 0; id < marks.size(); ++id) {
    if (graph.nodes[id].overwrites) marks[id] = true;
  }
  return marks;
}

NodeId add_map(Graph& graph, Shape shape, DType dtype, Term body, const Node& origin) {
  const size_t rank = shape.size();
  return graph.add({.shape = std::move(shape),
                    .dtype = dtype,
                    .body = std::move(body),
                    .sources = origin.sources,
                    .layout = Layout::dense(dtype, rank)});
}

NodeId add_copy(Graph& graph, NodeId source) {
  const Node& node = graph.nodes[source];
  return add_map(graph, node.shape, node.dtype, graph.load(source, variables(node.shape)), {});
}

void replace_loads(Node& node, NodeId source,
                   const std::function<Term(const Index&)>& replacement) {
  node.transform([&](const Term& term) {
    return rewrite(term, [&](const Term& part) {
      return part.op() == Op::load && part.node() == source ? replacement(part.exprs()) : part;
    });
  });
}

bool is_guarded(const Term& term, const Term& part) {
  bool guarded = false;
  visit(term, [&](const Term& outer) {
    if (outer.op() == Op::guard) visit(outer, [&](const Term& inner) { guarded |= inner == part; });
  });
  return guarded;
}

void add_sources(Node& node, const Node& other) {
  node.sources.insert(node.sources.end(), other.sources.begin(), other.sources.end());
  std::ranges::sort(node.sources);
  node.sources.erase(std::unique(node.sources.begin(), node.sources.end()), node.sources.end());
  // Any number of views fuse into one, and to name them all at each step would take quadratic time.
  constexpr int most_sources = most_terms;
  if (std::ssize(node.sources) > most_sources) {
    node.sources.erase(node.sources.begin(), node.sources.end() - most_sources);
  }
}

bool is_constant(const Graph& graph, const Term& term) {
  bool loads = false;
  bool known = true;
  visit(term, [&](const Term& part) {
    loads |= part.op() == Op::load;
    known &= part.op() == Op::load ? graph.nodes[part.node()].constant : part.op() != Op::result;
    known &= std::ranges::none_of(part.exprs(), has_symbols);
  });
  return loads && known;
}

bool unpacks_weights(const Graph& graph, const Term& term) {
  return contains(term, Op::field) || std::ranges::any_of(loads_of(term), [&](const Term& load) {
           const Node& source = graph.nodes[load.node()];
           const bool bytes = source.dtype == DType::int8 || source.dtype == DType::uint8;
           return source.kind == Kind::weight && bytes && source.shape.size() >= 2;
         });
}

Restriction restrict_to(const Term& term, const Shape& domain, const std::vector<int>& order) {
  Restriction result{.inside = Index(domain.size())};
  for (int id : order) {
    if (!depends_on(term, id)) continue;
    result.inside[id] = Expr::index(static_cast<int>(result.extents.size()), domain[id]);
    result.outside.push_back(Expr::index(id, domain[id]));
    result.extents.push_back(domain[id]);
  }
  return result;
}

Term hoist(Graph& graph, const Node& node, const Term& term, const std::vector<int>& order) {
  const auto [shape, inside, outside] = restrict_to(term, node.domain(), order);
  return graph.load(add_map(graph, shape, term.type(), substitute(term, inside), node), outside);
}

Layout packed_along(const Node& node, int packed, bool padded) {
  Layout layout = Layout::dense(node.layout.dtype, node.shape.size());
  if (node.shape.empty()) return layout;
  std::rotate(layout.order.begin() + packed, layout.order.begin() + packed + 1, layout.order.end());
  layout.padded = padded && node.shape[packed] % 4 != 0;
  return layout;
}

bool can_pack(const Node& node, int dim) {
  switch (node.kind) {
    case Kind::matmul:
      return !depends_on(node.operands[Role::lhs], dim) ||
             !depends_on(node.operands[Role::rhs], dim);
    case Kind::row:
    case Kind::fourier:
    case Kind::scan:
      return std::ranges::count(node.axes, dim) > 0;
    case Kind::moments:
    case Kind::attention:
      return dim + 1 == std::ssize(node.shape);
    default:
      return true;
  }
}

int last_long_dim(const Shape& shape) {
  const int last = static_cast<int>(shape.size()) - 1;
  for (int dim = last; dim >= 0; --dim) {
    if (shape[dim] != 1) return dim;
  }
  return last;
}

}  // namespace pumice::passes
