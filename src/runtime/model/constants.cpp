#include "runtime/model/constants.hpp"

#include "runtime/memory/sizes.hpp"
#include "runtime/memory/staging.hpp"
#include "runtime/plan/pacer.hpp"
#include "runtime/plan/queries.hpp"

namespace pumice::runtime {
namespace {

// A batch ends once it has allocated this much, which bounds what is held only for packing.
constexpr int64_t batch_bytes = 32 << 20;

std::vector<TensorId> tensors_of(const Kernel& kernel) {
  std::vector<TensorId> tensors;
  for (const Binding& binding : kernel.shader.bindings) {
    if (binding.tensor >= 0) tensors.push_back(binding.tensor);
  }
  return tensors;
}

}  // namespace

/// Allocates tensors as kernels come to need them, and runs the kernels a batch at a time.
class ConstantBuilder::Batch {
 public:
  Batch(ConstantBuilder& builder, int64_t weight_bytes, bool poison)
      : builder_(builder),
        uploader_(builder.device_.context, weight_bytes),
        buffers_(builder.program().tensors.size()),
        images_(buffers_.size()),
        locations_(buffers_.size()),
        uses_left_(buffers_.size()),
        poison_(poison) {
    for (const Kernel& kernel : builder.program().kernels) {
      for (const TensorId tensor : tensors_of(kernel)) ++uses_left_[tensor];
    }
  }

  void allocate(TensorId tensor) {
    if (locations_[tensor].buffer != nullptr || locations_[tensor].image != nullptr) return;
    const int64_t bytes = builder_.sizes_.room(tensor);
    allocated_ += bytes;
    const Layout& layout = builder_.program().tensors[tensor].layout;
    if (layout.storage == Storage::texture) return allocate_scratch_texture(tensor, layout, bytes);
    buffers_[tensor] = gpu::Buffer(builder_.device_.context, bytes, gpu::Memory::device);
    locations_[tensor] = {&buffers_[tensor], 0, bytes};
    if (poison_) {
      uploader_.commands().poison(buffers_[tensor]);
      uploader_.commands().barrier();
    }
    const std::vector<Node>& nodes = builder_.graph_.nodes;
    if (tensor < std::ssize(nodes) && nodes[tensor].kind == Kind::weight) {
      uploader_.upload(nodes[tensor].bytes, buffers_[tensor]);
    }
  }

  void add(int kernel) {
    for (const TensorId tensor : tensors_of(builder_.program().kernels[kernel])) allocate(tensor);
    kernels_.push_back(kernel);
    if (allocated_ >= batch_bytes) run();
  }

  std::vector<gpu::Buffer> finish() {
    run();
    buffers_.resize(builder_.graph_.nodes.size());
    return std::move(buffers_);
  }

 private:
  void allocate_scratch_texture(TensorId tensor, const Layout& layout, int64_t bytes) {
    const int texel = texel_bytes(layout.dtype);
    const auto [width, height] = texture_extent(bytes / texel);
    images_[tensor] = gpu::Image(builder_.device_.context, texel, width, height);
    locations_[tensor].image = &images_[tensor];
    uploader_.commands().initialize(images_[tensor]);
  }

  void run() {
    const std::vector<Kernel>& all = builder_.program().kernels;
    Pacer pacer(builder_.device_.capabilities().target);
    for (const int kernel : kernels_) {
      pacer.before(all[kernel], {}, uploader_.commands());
      uploader_.commands().barrier();
      builder_.launcher_.record(uploader_.commands(), kernel, locations_);
    }
    uploader_.finish();
    for (const int kernel : kernels_) {
      for (const TensorId tensor : tensors_of(all[kernel])) {
        if (--uses_left_[tensor] > 0 || builder_.kept_[tensor]) continue;
        buffers_[tensor] = {};
        images_[tensor] = {};
      }
    }
    kernels_.clear();
    allocated_ = 0;
  }

  ConstantBuilder& builder_;
  Uploader uploader_;
  std::vector<gpu::Buffer> buffers_;
  std::vector<gpu::Image> images_;
  Locations locations_;
  std::vector<int> uses_left_;
  bool poison_;
  std::vector<int> kernels_;
  int64_t allocated_ = 0;
};

ConstantBuilder::ConstantBuilder(OpenDevice& device, const Graph& graph, Program program,
                                 const Options& options, const Target& target)
    : device_(device),
      graph_(graph),
      launcher_(device, std::move(program), options, target),
      sizes_(graph, launcher_.program(), device.capabilities()),
      kept_(launcher_.program().tensors.size()) {
  const std::vector<int64_t> symbols = typical_symbols(graph);
  sizes_.reserve(symbols);
  launcher_.set_symbols(symbols);
  for (const Node& node : graph.nodes) {
    if (fixed_at_load(node)) continue;
    for (const NodeId input : node.inputs()) kept_[input] = fixed_at_load(graph.nodes[input]);
  }
}

int64_t ConstantBuilder::kept_bytes() const {
  int64_t bytes = 0;
  for (TensorId id = 0; id < std::ssize(kept_); ++id) bytes += kept_[id] ? sizes_.room(id) : 0;
  return bytes;
}

std::vector<gpu::Buffer> ConstantBuilder::run(bool poison) {
  int64_t weight_bytes = 0;
  for (const Node& node : graph_.nodes) {
    if (node.kind == Kind::weight) weight_bytes += bound_size(std::ssize(node.bytes.span));
  }
  Batch batch(*this, weight_bytes, poison);
  for (int kernel = 0; kernel < std::ssize(program().kernels); ++kernel) batch.add(kernel);
  for (TensorId id = 0; id < std::ssize(kept_); ++id) {
    if (kept_[id]) batch.allocate(id);
  }
  std::vector<gpu::Buffer> buffers = batch.finish();
  launcher_.check_faults(graph_.faults);
  return buffers;
}

}  // namespace pumice::runtime
