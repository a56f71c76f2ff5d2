#include "ops/indexing/indices.hpp"

#include "ir/symbolic/polynomial.hpp"
#include "ops/indexing/compaction.hpp"
#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

/// Each element is traced on its own, so this bounds the time that loading takes.
constexpr int64_t most_constant_elements = 1 << 22;

/// One vector per dimension of the mask, with the coordinates of its true elements.
Values true_coordinates(Call& call, const Value& mask) {
  std::optional<std::vector<int64_t>> flags = constant_elements(call, mask);
  if (!flags) return Compaction::of(call, mask).coordinates(call, mask.shape());
  Values vectors;
  Shape strides = dense_strides(mask.shape());
  for (int d = 0; d < mask.rank(); ++d) {
    int64_t stride = Call::fixed(strides[d], "a mask's size");
    int64_t size = Call::fixed(mask.size(d), "a mask's size");
    std::vector<int64_t> coordinates;
    for (int64_t at = 0; at < std::ssize(*flags); ++at) {
      if ((*flags)[at] != 0) coordinates.push_back(at / stride % size);
    }
    vectors.push_back(constant_vector(call, std::move(coordinates)));
  }
  return vectors;
}

/// The entries with each mask replaced by indices, so that there is one entry per dimension.
std::vector<std::optional<Value>> without_masks(Call& call, const Shape& from,
                                                const std::vector<std::optional<Value>>& entries) {
  std::vector<std::optional<Value>> result;
  for (const std::optional<Value>& entry : entries) {
    bool mask = entry && (entry->dtype() == DType::boolean || entry->dtype() == DType::uint8);
    if (result.size() + (mask ? entry->rank() : 1) > from.size()) {
      fail<FormatError>("there are too many indices for shape {}", to_string(from));
    }
    if (!mask) {
      result.push_back(entry);
      continue;
    }
    if (entry->rank() == 0) fail<UnsupportedError>("it takes a mask of rank 0");
    Values vectors = true_coordinates(call, *entry);
    for (int d = 0; d < entry->rank(); ++d) {
      const Expr& size = from[result.size()];
      call.require(equal(entry->size(d), size), "a mask of size {} cannot index size {}",
                   {entry->size(d), size});
      result.emplace_back(vectors[d]);
    }
  }
  return result;
}

}  // namespace

Expr checked_position(const Term& index, const Expr& size, int fault, bool from_end) {
  // What passes the check fits 32 bits, and `data` makes the rest harmless.
  Term position = cast(check(index, from_end ? -size : 0, size, fault), DType::int32);
  if (from_end) {
    position = select(apply(Op::less, Terms{position, 0}), position + Term::index(size), position);
  }
  return Expr::data(position, size);
}

Term checked_element(const Value& x, const Index& place) {
  Term element = x.at(place);
  for (int d = 0; d < x.rank(); ++d) {
    const Atom* position = as_atom(place[d]);
    if (position == nullptr || !position->value) continue;
    // No element depends on its position in a dimension that is expanded or of size 1, which would
    // drop the check.
    bool kept = false;
    visit(element, [&](const Term& part) { kept |= part == *position->value; });
    if (kept && x.size(d).range().max > 1) continue;
    const Expr inside = less(Expr::data(*position->value, x.size(d) + 1), x.size(d));
    element = guard(inside, element, cast(0, x.dtype()));
  }
  return element;
}

Value gathered(Call& call, const Value& x, const Shape& shape,
               const std::function<Index(const Index&)>& source) {
  return call.generate(shape, x.dtype(),
                       [&](const Index& index) { return checked_element(x, source(index)); });
}

void require_indices(const Value& x) {
  if (!is_integer(x.dtype())) fail<FormatError>("indices cannot be {}", name_of(x.dtype()));
}

std::optional<std::vector<int64_t>> constant_elements(Call& call, const Value& x) {
  std::optional<int64_t> count = numel(x.shape()).constant();
  if (!count || *count > most_constant_elements || is_float(x.dtype())) return {};
  std::vector<int64_t> elements;
  for (int64_t at = 0; at < *count; ++at) {
    std::optional<Number> number =
        call.host_value(Value(&call, {}, x.dtype(), x.at(unflatten(at, x.shape()))));
    std::optional<int64_t> element = number ? number->bits.constant() : std::nullopt;
    if (!element) return {};
    elements.push_back(*element);
  }
  return elements;
}

Value constant_vector(Call& call, std::vector<int64_t> values) {
  if (values.empty()) return call.full({0}, DType::int64, 0);
  auto owner = std::make_shared<const std::vector<int64_t>>(std::move(values));
  Node node;
  node.kind = Kind::weight;
  node.shape = {std::ssize(*owner)};
  node.dtype = DType::int64;
  node.bytes = {std::as_bytes(std::span(*owner)), owner};
  return call.add(std::move(node));
}

AdvancedIndex::AdvancedIndex(Call& call, Shape from,
                             const std::vector<std::optional<Value>>& entries)
    : from_(std::move(from)), shape_(from_) {
  Shape picked;
  int dim = 0;
  for (const std::optional<Value>& entry : without_masks(call, from_, entries)) {
    if (entry) {
      require_indices(*entry);
      picked = broadcast_shapes(call, picked, entry->shape());
      shape_ = erased(shape_, dim - static_cast<int>(indexed_.size()));
      indexed_.push_back(
          {dim, *entry, call.fault(fmt::format("an index is out of bounds in dimension {}", dim))});
    }
    ++dim;
  }
  // Indices side by side keep their place; separated ones go to the front.
  if (!indexed_.empty() && indexed_.back().dim - indexed_.front().dim + 1 == std::ssize(indexed_)) {
    first_ = indexed_.front().dim;
  }
  picked_rank_ = static_cast<int>(picked.size());
  shape_.insert(shape_.begin() + first_, picked.begin(), picked.end());
  for (IndexedDim& pick : indexed_) {
    pick.indices = expand(call, pick.indices, picked);
    call.require(either(less(0, from_[pick.dim]), equal(numel(picked), 0)),
                 "an index is out of bounds in dimension {}, which is empty", {pick.dim});
  }
}

Expr AdvancedIndex::slots() const {
  Expr count = 1;
  for (const IndexedDim& pick : indexed_) count = count * from_[pick.dim];
  return count;
}

Expr AdvancedIndex::slot(const Index& index) const {
  Expr position = 0;
  for (const IndexedDim& pick : indexed_) position = position * from_[pick.dim] + index[pick.dim];
  return position;
}

Index AdvancedIndex::target(Index index, const Expr& pick) const {
  for (size_t i = indexed_.size(); i-- > 0;) index = erased(index, indexed_[i].dim);
  const Index picked = unflatten(pick, picked_shape());
  index.insert(index.begin() + first_, picked.begin(), picked.end());
  return index;
}

Index AdvancedIndex::source(const Index& index) const {
  Index picked(index.begin() + first_, index.begin() + first_ + picked_rank_);
  Index result = index;
  result.erase(result.begin() + first_, result.begin() + first_ + picked_rank_);
  for (const IndexedDim& pick : indexed_) {
    Term chosen = pick.indices.at(picked);
    result =
        inserted(result, pick.dim, checked_position(chosen, from_[pick.dim], pick.fault, true));
  }
  return result;
}

}  // namespace pumice::ops
