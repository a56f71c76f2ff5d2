#include "runtime/device/gate.hpp"

#include <cstring>

#include "ir/fail.hpp"
#include "runtime/memory/sizes.hpp"
#include "shader/compile.hpp"

namespace pumice::runtime {
namespace {

constexpr int gate_group_size = 64;
constexpr int quad_bytes = 16;

/// Runs `statement` for each quad of words in a buffer.
Kernel gate_kernel(const char* name, const char* statement) {
  const std::string source = fmt::format(R"(#version 450
layout(local_size_x = {}) in;
layout(binding = 0, std430) buffer Gate {{ uint closed; }};
layout(binding = 1, std430) buffer Quads {{ uvec4 quads[]; }};
layout(push_constant) uniform Push {{ uint count; }};
void main() {{
  uint i = gl_GlobalInvocationID.x;
  if (i >= count) return;
  {}
}}
)",
                                         gate_group_size, statement);
  return {.shader = {.name = name, .source = source, .bindings = {{}, {}}, .push_constants = {0}}};
}

}  // namespace

bool Gate::is_available() { return shader::has_compiler(); }

Gate::Gate(const std::shared_ptr<gpu::Context>& context, Pipelines& pipelines,
           const Options& options)
    : word_(context, bound_size(4), gpu::Memory::upload) {
  const std::array kernels{gate_kernel("gate_check", "if (closed != 0) quads[i] = uvec4(0);"),
                           gate_kernel("gate_latch", "if (quads[i] != uvec4(0)) closed = 1;")};
  const auto built = pipelines.get(kernels, {.cache = options.cache});
  check_ = built[0];
  latch_ = built[1];
}

void Gate::open() const {
  std::memset(word_.mapped(), 0, word_.size());
  word_.flush();
}

void Gate::record(gpu::Commands& commands, const gpu::Pipeline& pipeline,
                  const gpu::Buffer& quads) const {
  const auto count = int32_t(quads.size() / quad_bytes);
  const std::array descriptors{gpu::Descriptor{&word_, 0, word_.size()},
                               gpu::Descriptor{&quads, 0, quads.size()}};
  commands.bind(pipeline, descriptors, {&count, 1});
  commands.dispatch({uint32_t((count + gate_group_size - 1) / gate_group_size), 1, 1});
}

void Gate::record_check(gpu::Commands& commands, const gpu::Buffer& grids) const {
  record(commands, *check_, grids);
  commands.grid_barrier();
}

void Gate::record_latch(gpu::Commands& commands, const gpu::Buffer& flags) const {
  commands.compute_barrier();
  record(commands, *latch_, flags);
}

}  // namespace pumice::runtime
