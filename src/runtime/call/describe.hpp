#pragma once

#include "runtime/internal.hpp"
#include "runtime/plan/plan.hpp"

namespace pumice::runtime {

/// A plan's kernels in the order of its levels, with everything but their times.
std::vector<internal::KernelProfile> list_kernels(const Graph& graph, const Plan& plan,
                                                  std::span<const int64_t> symbols);

/// What `Model::describe` returns.
std::string describe_as_json(const Graph& graph, const Plan& plan, const Device& device,
                             const Stats& stats, int64_t state_bytes);

}  // namespace pumice::runtime
