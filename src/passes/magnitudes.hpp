#pragma once

#include <unordered_map>

#include "ir/graph/graph.hpp"

namespace pumice::passes {

/// A guess, made at load, at whether a tensor's values can be stored in fp16.
struct Magnitude {
  /// It comes from activations or weight matrices, and so tolerates rounding. Positions and masks
  /// do not: they come from integers and small constants alone.
  bool inexact = false;
  /// It is likely to outgrow fp16: a square, an exponential, a long sum.
  bool large = false;
  /// About how large its values are. An activation counts as 1 until constants shrink it.
  double scale = 1;

  /// It is likely to sink into fp16's subnormals, as what a layer scale of 1e-6 leaves does.
  bool is_tiny() const { return scale > 0 && scale < 0x1p-14; }
  bool is_exact() const { return !inexact && !large; }
  bool suits_half() const { return inexact && !large && !is_tiny(); }
};

/// The magnitudes of a graph's nodes. They are guesses from formulas and weights, which spare most
/// models an overflow. The kernels report those that happen all the same.
class Magnitudes {
 public:
  Magnitudes(const Graph& graph, Precision precision);

  Magnitude of(NodeId id) const { return nodes_[id]; }
  /// `result` is that of `Term::result`.
  Magnitude of(const Term& term, Magnitude result = {}) const;

 private:
  using Parts = std::unordered_map<uint64_t, Magnitude>;

  Magnitude of_node(const Node& node, double largest) const;
  Magnitude of_result(const Node& node) const;
  Magnitude of_part(const Term& part, const Parts& parts, Magnitude result) const;
  bool has_large_scale(const Term& quantized) const;

  Precision precision_;
  std::vector<Magnitude> nodes_;
  /// By node: the largest finite magnitude in a weight, where that was looked for.
  std::vector<double> largest_;
};

/// The operands that a matmul or attention multiplies.
std::vector<Term> factors_of(const Node& node);

}  // namespace pumice::passes
