#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/bytes.hpp"

namespace pumice::formats::pt2 {

/// A pickle of protocol 2, which PyTorch writes, read as plain data. Nothing that it names is
/// looked up or called: a call is just its callee's name and its arguments.
class Pickle {
 public:
  using Id = uint32_t;

  struct Object {
    enum class Kind { other, integer, text, name, sequence, call };
    Kind kind = Kind::other;
    int64_t integer = 0;
    /// Of a name, the module and the name within it, each with a newline after it.
    std::string_view text;
    /// A dict's are its keys and values in turn. A call's are the callee and the arguments' tuple.
    std::vector<Id> items;
  };

  /// `bytes` must outlive it.
  explicit Pickle(const Bytes& bytes);

  const Object& root() const { return objects_[root_]; }
  /// A FormatError unless there is such an item.
  const Object& item(const Object& parent, size_t position) const;

 private:
  std::vector<Object> objects_;
  Id root_ = 0;
};

}  // namespace pumice::formats::pt2
