#include "runtime/model/weights.hpp"

#include "ir/hash.hpp"
#include "runtime/plan/queries.hpp"

namespace pumice::runtime {
namespace {

using Key = std::optional<uint64_t>;

// What the node computes and how it is stored, without the numbers that one graph gives its nodes.
Key key_of(Node node, const std::vector<Key>& keys) {
  if (node.kind == Kind::weight && node.name.empty()) return std::nullopt;
  uint64_t key = std::hash<std::string>()(node.name);
  const std::vector<NodeId> inputs = node.inputs();
  for (const NodeId input : inputs) {
    if (!keys[input]) return std::nullopt;
    key = hash_combine(key, *keys[input]);
  }
  const auto by_place = [&](const Term& part) {
    if (part.op() != Op::load) return part;
    const auto place = std::ranges::find(inputs, part.node()) - inputs.begin();
    return Term::load(static_cast<NodeId>(place), part.target(), part.exprs());
  };
  node.transform([&](const Term& term) { return rewrite(term, by_place); });
  return hash_combine(key, node.fingerprint());
}

std::vector<Key> keys_of(const Graph& graph) {
  std::vector<Key> keys;
  for (const Node& node : graph.nodes) {
    keys.push_back(fixed_at_load(node) ? key_of(node, keys) : std::nullopt);
  }
  return keys;
}

}  // namespace

std::vector<Constant> Weights::find(const Graph& graph) const {
  std::vector<Constant> found(graph.nodes.size());
  if (constants_.empty()) return found;
  const std::vector<Key> keys = keys_of(graph);
  for (size_t id = 0; id < keys.size(); ++id) {
    const auto known = keys[id] ? constants_.find(*keys[id]) : constants_.end();
    if (known != constants_.end()) found[id] = known->second;
  }
  return found;
}

void Weights::keep(const Graph& graph, const std::vector<Constant>& constants) {
  const std::vector<Key> keys = keys_of(graph);
  for (size_t id = 0; id < keys.size(); ++id) {
    if (keys[id] && constants[id]) constants_.try_emplace(*keys[id], constants[id]);
  }
}

}  // namespace pumice::runtime
