#pragma once

#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>
#include <vector>

#include "executorch_generated.h"
#include "formats/binary.hpp"
#include "formats/builder.hpp"
#include "formats/limits.hpp"
#include "ir/fail.hpp"

// The verifier vouches for a FlatBuffer's offsets. These check what it leaves open: fields that
// are absent, and indices.
namespace pumice::formats::pte {

/// A verified FlatBuffer and the bytes that hold it.
template <class Root>
class Flat {
 public:
  Flat(Bytes bytes, const char* identifier, std::string_view what) : bytes_(std::move(bytes)) {
    bytes_.span = bytes_.span.first(std::min<size_t>(bytes_.span.size(), INT32_MAX - 1));
    if (reinterpret_cast<uintptr_t>(bytes_.span.data()) % alignof(uint64_t) != 0) {
      bytes_ = own({bytes_.span.begin(), bytes_.span.end()});
    }
    flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(bytes_.span.data()),
                                   bytes_.span.size(), {.max_tables = limits::arguments});
    if (!verifier.VerifyBuffer<Root>(identifier)) {
      fail<FormatError>("{} is cut off or damaged; download or save the file again", what);
    }
  }

  const Root* operator->() const { return flatbuffers::GetRoot<Root>(bytes_.span.data()); }
  const Bytes& bytes() const { return bytes_; }

 private:
  Bytes bytes_;
};

template <class Table>
const Table& present(const Table* table, std::string_view what) {
  if (table == nullptr) fail<FormatError>("the program is damaged: {} is missing", what);
  return *table;
}

template <class Item>
size_t count(const flatbuffers::Vector<Item>* list) {
  return list == nullptr ? 0 : list->size();
}

template <class Item, class Integer>
auto at(const flatbuffers::Vector<Item>* list, Integer index, std::string_view what) {
  if (std::cmp_less(index, 0) || std::cmp_greater_equal(index, count(list))) {
    fail<FormatError>("the program is damaged: there is no {} {}", what, index);
  }
  if constexpr (std::is_arithmetic_v<Item>) {
    // The verifier checks the alignment of a list's length, not that of 8-byte items.
    Item item;
    std::memcpy(&item, list->Data() + static_cast<size_t>(index) * sizeof(Item), sizeof(Item));
    return item;
  } else {
    return list->Get(static_cast<flatbuffers::uoffset_t>(index));
  }
}

/// A list's numbers or pointers to its tables. An absent list is empty.
template <class Item>
auto items(const flatbuffers::Vector<Item>* list) {
  std::vector<decltype(at(list, 0, ""))> result;
  for (size_t i = 0; i < count(list); ++i) result.push_back(at(list, i, "item"));
  return result;
}

template <class Item>
std::vector<int64_t> integers(const flatbuffers::Vector<Item>* list) {
  const std::vector<Item> narrow = items(list);
  return {narrow.begin(), narrow.end()};
}

/// A table's `items` as a list argument.
template <class List>
aten::Argument list_argument(GraphBuilder& builder, const List* list, const auto& convert) {
  builder.count_arguments(count(present(list, "a list").items()));
  aten::Argument::List result;
  for (const auto item : items(list->items())) result.push_back(convert(item));
  return {std::move(result)};
}

inline std::string_view text(const flatbuffers::String* string) {
  if (string == nullptr) return {};
  if (string->size() > limits::text_bytes) {
    fail<FormatError>("a name is over the limit of {} bytes", limits::text_bytes);
  }
  return {string->c_str(), string->size()};
}

}  // namespace pumice::formats::pte
