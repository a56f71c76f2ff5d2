#pragma once

#include <map>
#include <set>
#include <tuple>

#include "formats/builder.hpp"
#include "formats/pte/data.hpp"

namespace pumice::formats::pte {

/// The dtype for one of ExecuTorch's ScalarType codes.
DType dtype_of(int64_t scalar_type);

/// As ExecuTorch numbers them.
enum class Dynamism { none, bounded, unbounded };

Expr numbered_symbol(GraphBuilder& builder, Range range, int64_t typical);
/// The shape of an input. A file only says that some sizes are dynamic, and each one's upper bound.
Shape guessed_shape(GraphBuilder& builder, const std::vector<int64_t>& sizes, Dynamism dynamism);

/// The numbered values of a method, and what each holds as its instructions are read in turn.
class Values {
 public:
  Values(const fb::Method& method, Data& data, GraphBuilder& builder);

  const fb::Value& value(int64_t id) const { return *at(method_.values(), id, "value"); }
  /// Null for any other kind of value.
  const fb::Tensor* tensor(int64_t id) const { return value(id).content_as_Tensor(); }
  std::vector<int64_t> sizes(const fb::Tensor& tensor) const;
  /// The places in a list of tensors, or else `id` itself.
  std::vector<int64_t> members(int64_t id) const;

  bool is_defined(int64_t id) const { return defined_.contains(id); }
  bool was_read(int64_t id) const { return read_.contains(id); }
  void define(int64_t id, aten::Ref ref);
  aten::Argument read(int64_t id, bool in_list = false);
  /// Forgets afterwards what `work` defines, as a branch or a loop's body must.
  void locally(const std::function<void()>& work);

 private:
  using Place = std::tuple<uint32_t, uint32_t, uint32_t>;

  std::optional<Place> place_of(const fb::Tensor& tensor) const;
  aten::Ref read_undefined(int64_t id, const fb::Tensor& tensor);
  aten::Ref add_weight(int64_t id, const fb::Tensor& tensor);

  const fb::Method& method_;
  Data& data_;
  GraphBuilder& builder_;
  std::map<int64_t, aten::Ref> defined_;
  /// A weight is added once, wherever it is first read.
  std::map<int64_t, aten::Ref> weights_;
  std::set<int64_t> read_;
  /// The latest tensor at each place of ExecuTorch's memory plan.
  std::map<Place, aten::Ref> occupants_;
};

}  // namespace pumice::formats::pte
