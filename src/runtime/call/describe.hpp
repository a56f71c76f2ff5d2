#pragma once

#include <deque>
#include <map>

#include "runtime/call/segment.hpp"
#include "runtime/internal.hpp"

namespace pumice::runtime {

/// The kernels of a call in the order in which they first ran, each with the sum of its runs.
class ProfileTable {
 public:
  /// `microseconds` goes by the kernels of the segment's plan, in the order of its levels.
  void add(const Segment& segment, std::span<const int64_t> symbols,
           std::span<const double> microseconds);
  const std::vector<internal::KernelProfile>& rows() const { return rows_; }

 private:
  std::vector<internal::KernelProfile> rows_;
  /// By segment and the names of its kernels, which tell its plans apart.
  std::map<std::pair<const Segment*, std::string>, size_t> first_rows_;
};

/// What `Model::describe` returns.
std::string describe_as_json(const Graph& signature, const std::deque<Segment>& segments,
                             const Device& device, const Stats& stats, int64_t state_bytes);

}  // namespace pumice::runtime
