#pragma once

#include "ir/graph/graph.hpp"

namespace pumice::passes {

/// A graph cut into segments, each of which runs without the host, and the host's steps between
/// them. Tensors pass from one to another in numbered slots, which the steps name in the place of
/// nodes. The first slots hold the inputs of the call.
struct Script {
  struct Slot {
    /// For a step that allocates it.
    Port port;
    /// If not empty, the slot starts out as this state.
    std::string state;
    /// A step reads it, so it comes to the host.
    bool is_read = false;
    /// More than one run of a segment may take it.
    bool is_reused = false;
  };

  /// The slots of a segment's inputs and outputs.
  struct Wiring {
    std::vector<int> inputs;
    std::vector<int> outputs;
    /// One for each state of its graph: a loop's stack of rows, which it writes in place.
    std::vector<int> stacks;
  };

  std::vector<Slot> slots;
  /// By segment. The last follows all the steps. It has the call's outputs, and it alone changes
  /// the model's state, so a call that fails before it changes nothing.
  std::vector<Wiring> wirings;
  std::vector<HostStep> steps;
};

struct SplitGraph {
  Script script;
  /// Each is still to go through the passes.
  std::vector<Graph> segments;
};

/// A lowered graph without steps is one segment.
SplitGraph split_into_segments(Graph graph);

}  // namespace pumice::passes
