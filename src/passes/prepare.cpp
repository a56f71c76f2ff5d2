#include "passes/prepare.hpp"

#include "passes/images.hpp"
#include "passes/passes.hpp"

namespace pumice::passes {

Graph prepare(Graph graph, const Options& options, const Target& target) {
  const Budget budget(target, options);
  copy_outputs(graph);
  if (options.fuse) find_norms(graph);
  split_long_rows(graph, target);
  check_long_scatters(graph, target);
  compact(graph);
  drop_proven_checks(graph);
  const bool stateful = !graph.states.empty();
  if (stateful) {
    add_commit_flag(graph);
    compact(graph);
  }
  if (options.fuse) {
    fuse_views_and_epilogues(graph, budget, false);
    find_quantized_weights(graph);
    fuse_maps(graph, budget);
    fuse_attention(graph, budget);
    // Chains that branch and join again are single maps now, and may be epilogues too.
    fuse_views_and_epilogues(graph, budget, true);
    fuse_concatenations(graph, budget, options.precision);
  }
  write_outputs_in_place(graph);
  if (stateful) {
    compact(graph);
    update_states(graph);
  }
  if (options.storage == Storage::texture || options.packing != Packing::automatic) {
    copy_caller_ports(graph);
  }
  compact(graph);

  choose_precision(graph, options.precision);
  compact(graph);
  if (options.fuse) {
    join_projections(graph, budget);
    compact(graph);
  }
  choose_layouts(graph, options);
  pack_weights(graph, target);
  compact(graph);
  join_constant_copies(graph);
  fit_bindings(graph, budget);
  compact(graph);
  mark_narrowed(graph);
  if (stateful) find_idempotent_states(graph);
  place_images(graph);
  return graph;
}

}  // namespace pumice::passes
