#include "snapshot.hpp"

#include <libdeflate.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <tuple>
#include <vector>

namespace pumice::python {
namespace {

namespace nb = nanobind;

constexpr size_t sample_count = 16;
constexpr size_t sample_bytes = 64;

const std::byte* memory_at(uintptr_t address) {
  return reinterpret_cast<const std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// Where sample `i` starts in a region of `size` bytes: one lies in each of as many equal parts.
/// Its place in the part varies, or else all would fall on the same columns of a matrix.
size_t sample_offset(size_t size, size_t i) {
  constexpr uint64_t golden_ratio = 40503;  // its fraction, in 16 bits
  const size_t part = size / sample_count / sample_bytes;
  return (i * part + ((i * golden_ratio & 0xffff) * part >> 16)) * sample_bytes;
}

/// A region of the host's memory, with a checksum of all its contents or of samples from them.
/// Comparing with a copy would read twice as much, and memory is what the check waits for.
class Region {
 public:
  Region(uintptr_t address, size_t size, bool whole)
      : address_(address),
        size_(size),
        whole_(whole || size < sample_count * sample_bytes),
        checksum_(checksum()) {}

  /// A region that has moved is never read, as its old memory may have been freed.
  bool is_unchanged(uintptr_t address) const {
    return address == address_ && checksum() == checksum_;
  }

 private:
  uint32_t checksum() const {
    const std::byte* start = memory_at(address_);
    if (whole_) return libdeflate_crc32(0, start, size_);
    std::array<std::byte, sample_count * sample_bytes> samples{};
    for (size_t i = 0; i < sample_count; ++i) {
      std::memcpy(&samples[i * sample_bytes], start + sample_offset(size_, i), sample_bytes);
    }
    return libdeflate_crc32(0, samples.data(), samples.size());
  }

  uintptr_t address_;
  size_t size_;
  bool whole_;
  uint32_t checksum_;
};

class Snapshot {
 public:
  /// Each region is an address, a size in bytes, and whether to compare all of it.
  explicit Snapshot(const std::vector<std::tuple<uintptr_t, size_t, bool>>& regions) {
    for (const auto& [address, size, whole] : regions) regions_.emplace_back(address, size, whole);
  }

  /// The indices of the regions that differ, given the address that each has now.
  std::vector<size_t> changed(const std::vector<uintptr_t>& addresses) const {
    if (addresses.size() != regions_.size()) {
      throw std::invalid_argument("there must be one address for each region");
    }
    std::vector<size_t> indices;
    for (size_t i = 0; i < regions_.size(); ++i) {
      if (!regions_[i].is_unchanged(addresses[i])) indices.push_back(i);
    }
    return indices;
  }

 private:
  std::vector<Region> regions_;
};

}  // namespace

void bind_snapshot(nb::module_& m) {
  nb::class_<Snapshot>(m, "Snapshot", "Notices changes to regions of the host's memory.")
      .def(nb::init<const std::vector<std::tuple<uintptr_t, size_t, bool>>&>())
      .def("changed", &Snapshot::changed);
}

}  // namespace pumice::python
