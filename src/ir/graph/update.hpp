#pragma once

#include "ir/graph/graph.hpp"

namespace pumice {

/// A map seen as a change to an earlier tensor of its shape. A write to a slice is lowered to
/// "inside the slice, the new value; elsewhere, the old", and this finds the slice again.
struct Update {
  /// The box outside which nothing changes. In row-major memory it is made of whole quads.
  Shape extents;
  /// The tensor's element at each index of the box. The terms below are of that index too.
  Index element;
  Term value;
  /// Where `value` may differ from the old element.
  Term changes;
};

Update update_of(const Node& map, NodeId old);

/// Whether each element depends on no old element but its own, so that threads do not race.
bool can_overwrite(const Node& map, NodeId old);

/// Whether the term has the form `condition ? new value : a load from old`.
bool keeps_elsewhere(const Term& term, NodeId old);

}  // namespace pumice
