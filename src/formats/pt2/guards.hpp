#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/builder.hpp"
#include "formats/pt2/json.hpp"

namespace pumice::formats::pt2 {

/// One of the flattened arguments of the model.
struct Leaf {
  /// The argument's name and the keys that lead to the leaf, joined by underscores.
  std::string path;
  /// Empty for one that is no input of the graph.
  std::optional<aten::ValueId> id;
};

/// Guards are Python conditions on sizes, such as "L['x'].size()[0] > 4", under which the export
/// traced the model. Each becomes an assertion named "guard".
///
/// `notes` is what `pumice.export` adds to a file, or null. If it lists guards, those are the ones
/// that the graph relies on. Otherwise they are PyTorch's own, which do not say who asked for them.
/// One of those that is not understood asserts the result of an operator that does not exist, which
/// the lowering reports.
void read_guards(const Json& program, const Json& notes, const std::vector<Leaf>& leaves,
                 GraphBuilder& builder);

}  // namespace pumice::formats::pt2
