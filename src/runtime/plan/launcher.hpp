#pragma once

#include <deque>
#include <vector>

#include "gpu/commands.hpp"
#include "ir/graph/program.hpp"
#include "runtime/device/open_device.hpp"
#include "runtime/plan/pacer.hpp"
#include "runtime/plan/reports.hpp"

namespace pumice::runtime {

/// Where each tensor of a program lies, by TensorId: all the room it has, not only what it fills.
using Locations = std::vector<gpu::Descriptor>;

/// The smallest grid with at least `groups` workgroups and at most `limit` along each axis.
gpu::Grid spread_grid(int64_t groups, int64_t limit);

/// A program's kernels, ready to dispatch: their pipelines, and the buffers through which they get
/// what depends on the symbols and report what they find wrong. It has a set of those buffers for
/// each frame, and all that follows is about the current one.
class Launcher {
 public:
  /// `planned` is the target that the program was selected for, which may be less than the device.
  Launcher(OpenDevice& device, Program program, const Options& options, const Target& planned);
  Launcher(Launcher&&) = default;

  const Program& program() const { return program_; }
  const gpu::Pipeline& pipeline(int kernel) const { return *pipelines_[kernel]; }
  int64_t uniform_bytes() const { return uniform_bytes_; }
  /// The kernels that have work to do for the symbols last set.
  int64_t dispatches() const { return current_->dispatches; }

  void select_frame(size_t index);
  /// Rewrites the uniforms and the indirect dispatch sizes. Recorded commands read those from a
  /// buffer, so they stay valid.
  void set_symbols(std::span<const int64_t> symbols);

  /// Writes the grids of these kernels, one after another, where a gate can empty them.
  void write_gated_grids(std::span<const int> kernels);
  const gpu::Buffer& gated_grids() const { return current_->gated_grids; }

  /// `gated_place` is the kernel's among those, if it is to take its grid from there.
  void record(gpu::Commands& commands, int kernel, const Locations& locations, Stripes stripes,
              std::optional<int> gated_place = {}) const;

  /// It stays where it is when another frame is selected.
  Reports& reports() { return current_->reports; }
  const Reports& reports() const { return current_->reports; }

 private:
  /// Byte offsets, or -1 where a kernel has none.
  struct Slices {
    int64_t uniforms = -1;
    int64_t grid = -1;
  };
  /// Puts one of `formulas_` at an offset in the parameter buffer.
  struct Write {
    int64_t offset = 0;
    size_t formula = 0;
  };

  struct Frame {
    Reports reports;
    /// The uniforms, then the grids.
    gpu::Buffer parameters;
    gpu::Buffer gated_grids;
    /// What the parameters are for.
    std::optional<std::vector<int64_t>> symbols;
    int64_t dispatches = 0;
  };

  int64_t lay_out_parameters();
  gpu::Descriptor descriptor(const Binding& binding, int kernel, const Locations& locations) const;

  std::shared_ptr<gpu::Context> context_;
  const Target& target_;
  int64_t piece_bytes_;
  Program program_;
  std::vector<std::shared_ptr<const gpu::Pipeline>> pipelines_;
  std::vector<Slices> slices_;

  /// Distinct, as the layers of a model mostly want the same few values.
  std::vector<Expr> formulas_;
  std::vector<int64_t> values_;
  std::vector<Write> uniform_writes_;
  std::vector<Write> grid_writes_;
  /// The parameters are assembled here, as their memory may be slow unless written in sequence.
  std::vector<uint32_t> draft_;
  std::deque<Frame> frames_;
  Frame* current_ = nullptr;

  int64_t uniform_bytes_ = 0;
  int64_t fixed_dispatches_ = 0;
};

}  // namespace pumice::runtime
