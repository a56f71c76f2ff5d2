#include "runtime/model/constants.hpp"

#include "kernels/select/select.hpp"
#include "runtime/memory/sizes.hpp"
#include "runtime/memory/staging.hpp"
#include "runtime/plan/pacer.hpp"
#include "runtime/plan/queries.hpp"
#include "runtime/progress.hpp"

namespace pumice::runtime {
namespace {

// A batch ends once it has allocated this much, which bounds what is held only for packing.
constexpr int64_t batch_bytes = 32 << 20;

constexpr std::string_view loading_weights = "loading weights";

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
  Batch(ConstantBuilder& builder, const std::vector<int>& kernels, int64_t weight_bytes,
        bool poison)
      : builder_(builder),
        uploader_(builder.device_.context, weight_bytes),
        tensors_(builder.program().tensors.size()),
        locations_(tensors_.size()),
        uses_left_(tensors_.size()),
        poison_(poison),
        weight_bytes_(weight_bytes) {
    for (const int kernel : kernels) {
      for (const TensorId tensor : tensors_of(builder.program().kernels[kernel])) {
        ++uses_left_[tensor];
      }
    }
    for (size_t id = 0; id < builder.present_.size(); ++id) {
      tensors_[id] = builder.present_[id];
      locations_[id] = tensors_[id].location();
    }
  }

  void allocate(TensorId tensor) {
    if (locations_[tensor].buffer != nullptr || locations_[tensor].image != nullptr) return;
    const int64_t bytes = builder_.sizes_.room(tensor);
    allocated_ += bytes;
    const Layout& layout = builder_.program().tensors[tensor].layout;
    if (layout.storage == Storage::texture) return allocate_texture(tensor, layout, bytes);
    gpu::Buffer& buffer = tensors_[tensor].buffer;
    buffer = gpu::Buffer(builder_.device_.context, bytes, gpu::Memory::device);
    locations_[tensor] = {&buffer, 0, bytes};
    if (poison_) {
      uploader_.commands().poison(buffer);
      uploader_.commands().barrier();
    }
    const std::vector<Node>& nodes = builder_.graph_.nodes;
    if (tensor < std::ssize(nodes) && nodes[tensor].kind == Kind::weight) {
      report_progress(loading_weights, uploaded_, weight_bytes_);
      uploader_.upload(nodes[tensor].bytes, buffer);
      uploaded_ += bound_size(std::ssize(nodes[tensor].bytes.span));
    }
  }

  void add(int kernel) {
    for (const TensorId tensor : tensors_of(builder_.program().kernels[kernel])) allocate(tensor);
    kernels_.push_back(kernel);
    if (allocated_ >= batch_bytes) run();
  }

  std::vector<Constant> finish() {
    run();
    report_progress(loading_weights, weight_bytes_, weight_bytes_);
    tensors_.resize(builder_.graph_.nodes.size());
    return std::move(tensors_);
  }

 private:
  void allocate_texture(TensorId tensor, const Layout& layout, int64_t bytes) {
    const int texel = texel_bytes(layout.dtype);
    const auto [width, height] = texture_extent(bytes / texel);
    const gpu::Image& image =
        tensors_[tensor].image.emplace(builder_.device_.context, texel, width, height);
    locations_[tensor].image = &image;
    uploader_.commands().initialize(image);
  }

  void run() {
    const std::vector<Kernel>& all = builder_.program().kernels;
    Pacer pacer(builder_.device_.capabilities().target, builder_.program(), kernels_);
    pacer.set_symbols(typical_symbols(builder_.graph_));
    for (const int kernel : kernels_) {
      pacer.before(kernel, uploader_.commands());
      uploader_.commands().barrier();
      builder_.launcher_.record(uploader_.commands(), kernel, locations_, pacer.stripes(kernel));
    }
    uploader_.finish();
    for (const int kernel : kernels_) {
      for (const TensorId tensor : tensors_of(all[kernel])) {
        if (--uses_left_[tensor] > 0 || builder_.kept_[tensor]) continue;
        tensors_[tensor] = {};
      }
    }
    kernels_.clear();
    allocated_ = 0;
  }

  ConstantBuilder& builder_;
  Uploader uploader_;
  std::vector<Constant> tensors_;
  Locations locations_;
  std::vector<int> uses_left_;
  bool poison_;
  int64_t weight_bytes_;
  int64_t uploaded_ = 0;
  std::vector<int> kernels_;
  int64_t allocated_ = 0;
};

ConstantBuilder::ConstantBuilder(OpenDevice& device, const Graph& graph,
                                 std::vector<Constant> present, const Options& options,
                                 const Target& target)
    : device_(device),
      graph_(graph),
      present_(std::move(present)),
      launcher_(device, kernels::select_constants(graph, target), options, target),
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

int64_t ConstantBuilder::new_bytes() const {
  int64_t bytes = kept_bytes();
  for (TensorId id = 0; id < std::ssize(present_); ++id) {
    if (kept_[id] && present_[id]) bytes -= sizes_.room(id);
  }
  return bytes;
}

std::vector<bool> ConstantBuilder::missing() const {
  std::vector<bool> missing = kept_;
  for (size_t id = graph_.nodes.size(); id-- > 0;) {
    if (present_[id]) missing[id] = false;
    if (!missing[id]) continue;
    for (const NodeId input : graph_.nodes[id].inputs()) missing[input] = true;
  }
  return missing;
}

std::vector<Constant> ConstantBuilder::run(bool poison) {
  const std::vector<bool> wanted = missing();
  int64_t weight_bytes = 0;
  for (size_t id = 0; id < graph_.nodes.size(); ++id) {
    const Node& node = graph_.nodes[id];
    if (wanted[id] && node.kind == Kind::weight)
      weight_bytes += bound_size(std::ssize(node.bytes.span));
  }
  std::vector<int> kernels;
  for (int kernel = 0; kernel < std::ssize(program().kernels); ++kernel) {
    if (wanted[program().kernels[kernel].node]) kernels.push_back(kernel);
  }
  Batch batch(*this, kernels, weight_bytes, poison);
  for (const int kernel : kernels) batch.add(kernel);
  for (TensorId id = 0; id < std::ssize(kept_); ++id) {
    if (kept_[id]) batch.allocate(id);
  }
  std::vector<Constant> constants = batch.finish();
  overflows_ = launcher_.reports().read(graph_.faults);
  return constants;
}

}  // namespace pumice::runtime
