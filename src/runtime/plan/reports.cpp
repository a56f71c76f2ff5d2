#include "runtime/plan/reports.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/memory/sizes.hpp"

namespace pumice::runtime {
namespace {

constexpr int64_t flag_bytes = sizeof(uint32_t);

}  // namespace

Reports::Reports(const std::shared_ptr<gpu::Context>& context, const Program& program)
    : views_(program.kernels.size()) {
  std::vector<int64_t> starts;
  int64_t bytes = 0;
  for (const Kernel& kernel : program.kernels) {
    starts.push_back(bytes);
    for (const Report& report : kernel.shader.reports) {
      flags_.push_back({bytes, report, kernel.node});
      can_overflow_ |= report.kind != Report::Kind::bad_index;
      bytes += flag_bytes;
    }
    bytes = align_up(bytes, gpu::TexelView::alignment);
  }
  if (flags_.empty()) return;
  buffer_ = gpu::Buffer(context, bytes, gpu::Memory::host);
  for (size_t k = 0; k < views_.size(); ++k) {
    const int64_t count = std::ssize(program.kernels[k].shader.reports);
    if (count > 0) views_[k] = gpu::TexelView(context, buffer_, starts[k], count * flag_bytes);
  }
  prepare();
}

void Reports::prepare() {
  if (!std::exchange(is_clear_, false) && buffer_) lower();
}

void Reports::lower() {
  std::memset(buffer_.mapped(), 0, buffer_.size());
  buffer_.flush();
}

bool Reports::is_raised(const Flag& flag) const {
  uint32_t raised = 0;
  std::memcpy(&raised, buffer_.mapped() + flag.offset, sizeof(raised));
  return raised != 0;
}

bool Reports::any_raised() const {
  if (buffer_) buffer_.invalidate();
  return std::ranges::any_of(flags_, [&](const Flag& flag) { return is_raised(flag); });
}

std::vector<Overflow> Reports::read(std::span<const std::string> faults) {
  std::vector<Overflow> overflows;
  if (!buffer_) return overflows;
  buffer_.invalidate();
  const std::string* fault = nullptr;
  for (const Flag& flag : flags_) {
    if (!is_raised(flag)) continue;
    const auto& [offset, report, node] = flag;
    if (report.kind != Report::Kind::bad_index) {
      overflows.push_back({node, report.kind == Report::Kind::operand_overflow});
    } else if (fault == nullptr) {
      fault = &faults[report.fault];
    }
  }
  if (fault != nullptr && overflows.empty()) throw InputError(*fault);
  is_clear_ = overflows.empty();
  return overflows;
}

}  // namespace pumice::runtime
