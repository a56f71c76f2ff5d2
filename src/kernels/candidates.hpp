#pragma once

#include <fmt/format.h>

#include <functional>

#include "kernels/context.hpp"

// A family of kernels does not decide how to compute a node. It offers candidates, and
// select/choose.cpp picks one.
namespace pumice::kernels {

/// One way to compute a problem. All of a problem's candidates give the same result but for
/// rounding, at every size of the shape class.
struct Candidate {
  /// The algorithm, then its settings, as in "fp32_gemm/64x64x32/8x4x32". Tunings are stored under
  /// it.
  std::string name;
  /// Lower is better: nanoseconds from a cost model, or `doublings` away from a rule of thumb.
  double estimate = 0;
  /// Adds its kernels to the program. Only this may ask `Context::shapes` about dynamic sizes.
  std::function<void()> add;
  /// Whether its estimate may pick it. If not, only a measurement does.
  bool by_default = true;
  /// What a fitted cost model multiplied by its costs, for bench/fit.py to fit them anew.
  std::vector<double> work;
};

using Candidates = std::vector<Candidate>;

/// Adds one of the candidates, and lists them all in `Program::choices`. `problem` names what their
/// speed depends on, as in "matmul 1x512x768x768 float16 float16>float16". Nodes with the same
/// problem get the same candidate.
void add_chosen(const Context& context, std::string problem, Candidates candidates);

/// How a problem names what a term reads: "float16", "int4+float16" or "float32@texture".
std::string format_of(const Context& context, const Term& term);
std::string format_of(const Context& context, TensorId tensor);

/// How many times the smaller number must be doubled to reach the larger.
double doublings(int64_t a, int64_t b);

/// The powers of two from `least`, itself one, up to `most`.
std::vector<int> powers_of_two(int least, int64_t most);

}  // namespace pumice::kernels
