#include "formats/weight_names.hpp"

#include <fmt/format.h>

#include <map>
#include <tuple>

#include "formats/binary.hpp"

namespace pumice::formats {
namespace {

bool are_alike(const aten::Weight& a, const aten::Weight& b) {
  return std::tie(a.dtype, a.sizes, a.strides) == std::tie(b.dtype, b.sizes, b.strides) &&
         as_text(a.bytes) == as_text(b.bytes);
}

class WeightNames {
 public:
  void assign(aten::Weight& weight, const std::string& method) {
    const auto [place, is_new] = by_place_.try_emplace(
        {weight.bytes.span.data(), weight.dtype, weight.sizes, weight.strides});
    if (is_new) place->second = name_for(weight, method);
    weight.name = place->second;
  }

 private:
  std::string name_for(const aten::Weight& weight, const std::string& method) {
    const auto [owner, is_free] = owners_.try_emplace(weight.name, Owner{&weight, &method});
    const auto& [other, others_method] = owner->second;
    if (is_free) return weight.name;
    const bool are_named = !weight.is_anonymous && !other->is_anonymous;
    if (are_named && others_method != &method && are_alike(weight, *other)) return weight.name;
    std::string name = fmt::format("{}.{}", method, weight.name);
    while (!owners_.try_emplace(name, Owner{&weight, &method}).second) {
      name += fmt::format("_{}", owners_.size());
    }
    return name;
  }

  struct Owner {
    const aten::Weight* weight = nullptr;
    const std::string* method = nullptr;
  };
  using Place = std::tuple<const std::byte*, DType, std::vector<int64_t>, std::vector<int64_t>>;

  std::map<Place, std::string> by_place_;
  std::map<std::string, Owner> owners_;
};

}  // namespace

void unify_weight_names(std::span<aten::Method> methods) {
  WeightNames names;
  for (aten::Method& method : methods) {
    for (aten::Weight& weight : method.graph.weights) names.assign(weight, method.name);
  }
}

}  // namespace pumice::formats
