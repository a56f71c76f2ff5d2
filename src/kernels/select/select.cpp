#include "kernels/select/select.hpp"

#include <algorithm>

#include "ir/fail.hpp"
#include "ir/hash.hpp"
#include "kernels/matmul/gemv.hpp"
#include "kernels/select/open_sums.hpp"
#include "kernels/select/single_row.hpp"

namespace pumice::kernels {
namespace {

Program tensors_of(const Graph& graph) {
  Program program;
  for (const Node& node : graph.nodes) program.tensors.push_back({node.shape, node.layout});
  return program;
}

void add_fused_gemv(const Context& context, const Graph& graph, const GemvFusion& fusion) {
  const auto matmul_of = [&](NodeId id) {
    return Matmul::of(context, graph.nodes[id], id).value();
  };
  const auto gate = fusion.gate ? std::optional(matmul_of(*fusion.gate)) : std::nullopt;
  add_gemv(matmul_of(context.current), fusion.prologue ? &graph.nodes[*fusion.prologue] : nullptr,
           gate ? &*gate : nullptr);
}

void add_activations(const Graph& graph, Context context, bool fuse, std::optional<NodeId> only) {
  const std::vector<GemvFusion> fusions =
      fuse ? find_gemv_fusions(context, graph) : std::vector<GemvFusion>(graph.nodes.size());
  // A node that is timed alone must be complete.
  OpenSums sums(graph, context.target, fusions, fuse && !only);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (graph.nodes[id].constant || fusions[id].is_absorbed || id != only.value_or(id)) continue;
    context.current = id;
    if (fusions[id].prologue || fusions[id].gate) {
      add_fused_gemv(context, graph, fusions[id]);
    } else {
      sums.add(context, id);
    }
  }
}

// All versions of a state are one tensor to the scheduler and the runtime: its input.
void join_versions(const Graph& graph, Program& program) {
  for (Kernel& kernel : program.kernels) {
    for (Binding& binding : kernel.shader.bindings) {
      TensorId& id = binding.tensor;
      if (id < 0 || id >= std::ssize(graph.nodes)) continue;
      while (const auto old = graph.nodes[id].overwrites) id = *old;
    }
  }
}

std::string label(const Graph& graph, const Node& node) {
  const std::string name =
      node.sources.empty() ? "a copy" : graph.sources[node.sources.back()].name;
  return fmt::format("{} {}", name, to_string(node.shape));
}

bool is_tuned_for_textures(const Graph& graph, const Options& options, const Target& target) {
  if (options.storage != Storage::automatic) return false;
  if (std::ranges::count(target.forced, "texture") > 0) return true;
  if (target.choices.empty()) return false;
  const auto tuned = target.choices.find(storage_problem(graph));
  return tuned != target.choices.end() && tuned->second == "texture";
}

// Moves what no texture can hold to a buffer, and notes each tensor that is not as it was asked
// for.
void apply_limits(const Graph& graph, const Options& options, const Context& context,
                  bool on_textures) {
  std::vector<bool> is_port(graph.nodes.size());
  for (const NodeId id : graph.parameters()) is_port[id] = true;
  for (const NodeId id : graph.results()) is_port[id] = true;
  const int64_t side = context.target.texture_size;
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.constant || is_port[id] || node.overwrites) continue;
    Layout& layout = context.program.tensors[id].layout;
    if (on_textures) layout.storage = Storage::texture;
    auto note = [&](const std::string& why) {
      context.program.fallbacks.push_back(label(graph, node) + ": " + why);
    };
    const Expr texels = layout.bytes(node.shape) / texel_bytes(layout.dtype);
    if (layout.storage == Storage::texture &&
        !context.shapes.holds(less_equal(texels, texture_width * side))) {
      layout.storage = Storage::buffer;
      note(fmt::format("in a buffer, as no texture of {} by {} holds it", texture_width, side));
    }
    if (options.packing != Packing::automatic && layout.packing() != options.packing) {
      note(fmt::format("packed by {}, as it has no {} dimension that its kernel can pack",
                       name_of(layout.packing()), name_of(options.packing)));
    }
  }
}

void add_kernels(const Context& context, const Node& node, TensorId out) {
  switch (node.kind) {
    case Kind::input:
    case Kind::weight:
      return;
    case Kind::map:
      if (node.overwrites) return add_update(context, node, *node.overwrites);
      return add_map(context, node, out);
    case Kind::reduce:
      if (add_pairwise(context, node, out)) return;
      return add_reduce(context, node, out);
    case Kind::matmul:
      return add_matmul(context, node, out);
    case Kind::row:
      return add_row(context, node, out);
    case Kind::moments:
      return add_moments(context, node, out);
    case Kind::fourier:
      return add_fourier(context, node, out);
    case Kind::attention:
      return add_attention(context, node, out);
    case Kind::scan:
      return add_scan(context, node, out);
    case Kind::sort:
      return add_sort(context, node, out);
    case Kind::search:
      return add_search(context, node, out);
  }
}

}  // namespace

void add_node(const Context& context, const Node& node, TensorId out) {
  if (numel(node.shape) == 0) return;
  const size_t kernels = context.program.kernels.size();
  const size_t choices = context.program.choices.size();
  const size_t tensors = context.program.tensors.size();
  try {
    add_kernels(context, node, out);
  } catch (const TooManyBindings& error) {
    context.program.kernels.resize(kernels);
    context.program.choices.resize(choices);
    context.program.tensors.resize(tensors);
    if (!add_with_fewer_bindings(context.whole(), node, out)) throw UnsupportedError(error.what());
  }
}

std::string storage_problem(const Graph& graph) {
  uint64_t hash = 0;
  for (const Node& node : graph.nodes) hash = hash_combine(hash, node.fingerprint());
  return fmt::format("activations {:016x}", hash);
}

Program select_constants(const Graph& graph, const Target& target) {
  Program program = tensors_of(graph);
  // Whether a texture can hold an activation is for each plan to find out.
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    if (!graph.nodes[id].constant) program.tensors[id].layout.storage = Storage::buffer;
  }
  ShapeClass no_symbols({});
  // A model that tunes has its constants by then, and later loads must give the same bits.
  Target untuned = target;
  untuned.choices.clear();
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (graph.nodes[id].constant)
      add_node({untuned, graph.symbols, no_symbols, program, id}, graph.nodes[id], id);
  }
  return program;
}

Program select(const Graph& general, const Options& options, const Target& target,
               ShapeClass& shapes, std::optional<NodeId> only) {
  const std::optional<Graph> special = with_single_rows(general, shapes);
  const Graph& graph = special ? *special : general;
  Program program = tensors_of(graph);
  Context context{target, graph.symbols, shapes, program};
  context.fast = options.precision == Precision::fast;
  apply_limits(graph, options, context, is_tuned_for_textures(general, options, target));
  add_activations(graph, context, options.fuse, only);
  join_versions(graph, program);
  return program;
}

}  // namespace pumice::kernels
