#pragma once

#include <nanobind/nanobind.h>

#include <filesystem>
#include <optional>
#include <span>

#include "gil.hpp"
#include "pumice/options.hpp"

// What a load is given, and the warnings that come of it and of its model's calls.
namespace pumice::python {

namespace nb = nanobind;

/// `given` must outlive the load. Warnings wait for `raise_pending_warnings`.
Options parse_options(const nb::kwargs& given);
/// Warnings arise without the GIL, so each thread's wait until its load or call returns.
void raise_pending_warnings();

/// `without_gil`, and then the warnings that `work` gave.
template <class Work>
auto with_warnings(const Work& work) {
  auto result = without_gil(work);
  raise_pending_warnings();
  return result;
}

/// A model's file as Python may give it: a path, an object that holds bytes, or an open file.
class ModelSource {
 public:
  explicit ModelSource(nb::handle given);

  /// Returns what `load` makes of the path or of the contents. It needs no GIL.
  template <class Load>
  auto visit(const Load& load) const {
    return path_ ? load(*path_) : load(contents_);
  }

 private:
  std::optional<std::filesystem::path> path_;
  std::span<const std::byte> contents_;
  /// A memoryview, which also keeps the contents from being resized.
  nb::object view_;
};

}  // namespace pumice::python
