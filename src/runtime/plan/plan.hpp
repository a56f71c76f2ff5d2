#pragma once

#include "passes/schedule.hpp"
#include "runtime/memory/arena.hpp"
#include "runtime/plan/launcher.hpp"
#include "runtime/plan/tensor_sizes.hpp"

namespace pumice::runtime {

/// The kernels for one class of sizes, in levels, with their activations placed in the arena.
class Plan {
 public:
  /// Selects and builds kernels for these symbols, and reserves for them.
  Plan(OpenDevice& device, const Graph& graph, const Options& options, const Target& target,
       const std::vector<int64_t>& symbols);

  bool serves(std::span<const int64_t> symbols) const { return shapes_.contains(symbols); }

  /// Places the activations afresh if one has outgrown its slot, and cuts the work into submissions
  /// afresh if it has outgrown those. True if it did either, so that recordings are out of date.
  bool reserve(std::span<const int64_t> symbols);
  /// Lets the next `reserve` start from nothing.
  void reset();
  const ArenaNeeds& needs() const { return needs_; }

  /// The bytes set aside for a tensor, or that would be if it lay in the arena.
  int64_t room(TensorId tensor) const { return sizes_.room(tensor); }
  bool is_read(TensorId tensor) const { return is_read_[tensor]; }

  /// Where the activations lie. The caller adds constants, inputs and outputs.
  Locations locate(const Arena& arena) const;
  /// If `timed`, each kernel runs alone between two timestamps, in the order of the levels.
  /// If `gated`, the lasting kernels take their grids from where the launcher wrote them.
  void record(gpu::Commands& commands, const Locations& locations, bool timed,
              bool gated = false) const;

  /// Those that write what outlasts a call, which is its outputs and its state, in ascending order.
  const std::vector<int>& lasting_kernels() const { return lasting_kernels_; }
  bool can_be_gated() const;

  Launcher& launcher() { return launcher_; }
  const Launcher& launcher() const { return launcher_; }
  const Program& program() const { return launcher_.program(); }
  const std::vector<std::vector<int>>& levels() const { return schedule_.levels; }

 private:
  struct BufferSlot {
    TensorId tensor = 0;
    int block = 0;
    int64_t offset = 0;
  };
  struct ImageSlot {
    TensorId tensor = 0;
    ArenaNeeds::ImageId image;
  };

  void place();

  const gpu::Capabilities& capabilities_;
  ShapeClass shapes_;
  Launcher launcher_;
  TensorSizes sizes_;
  /// By tensor: it is neither constant nor a port, so it lies in the arena.
  std::vector<bool> is_activation_;
  std::vector<bool> is_read_;
  std::vector<int> lasting_kernels_;
  passes::Schedule schedule_;
  Pacer pacer_;

  std::vector<BufferSlot> buffer_slots_;
  std::vector<ImageSlot> image_slots_;
  ArenaNeeds needs_;
};

}  // namespace pumice::runtime
