#include "fuzz.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

#include "formats/binary.hpp"
#include "formats/limits.hpp"
#include "formats/zip.hpp"
#include "pumice/error.hpp"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace pumice::fuzz {
namespace {

void check_weight(const aten::Weight& weight) {
  require(weight.sizes.size() <= formats::limits::rank, "a weight's rank is limited");
  require(weight.strides.size() == weight.sizes.size(), "a weight has a stride for each size");
  if (std::ranges::count(weight.sizes, 0) > 0) return;
  int64_t last = 0;
  for (size_t d = 0; d < weight.sizes.size(); ++d) {
    require(weight.sizes[d] > 0 && weight.strides[d] >= 0, "sizes and strides are not negative");
    last += (weight.sizes[d] - 1) * weight.strides[d];
  }
  const size_t end = (last + 1) * size_of(weight.dtype);
  require(end <= weight.bytes.span.size(), "a weight lies within its bytes");
  [[maybe_unused]] const volatile std::byte touched = weight.bytes.span[end - 1];
}

class Values {
 public:
  explicit Values(int count) : defined_(count) {}

  void define(aten::ValueId id) {
    require(!defined_.at(id), "a value is defined once");
    defined_[id] = true;
  }
  void use(aten::ValueId id) const { require(defined_.at(id), "a value is defined before use"); }
  void use(const aten::Argument& argument) const {
    if (const auto* ref = std::get_if<aten::Ref>(&argument.value)) use(ref->id);
    if (const auto* list = std::get_if<aten::Argument::List>(&argument.value)) {
      for (const aten::Argument& item : *list) use(item);
    }
  }

 private:
  std::vector<bool> defined_;
};

Bytes with_one_entry_changed(const Bytes& file, std::minstd_rand& random, EntryMutator mutate) {
  formats::Zip zip(file);
  std::vector<formats::ZipMember> members;
  std::vector<double> odds;
  for (const std::string& name : zip.names()) {
    members.push_back({name, {zip.read(name)}});
    odds.push_back(static_cast<double>(members.back().parts[0].span.size()) + 50);
  }
  if (members.empty()) return file;
  auto& [name, parts] = members[std::discrete_distribution<>(odds.begin(), odds.end())(random)];
  std::string content(formats::as_text(parts[0]));
  if (random() % 64 == 0) {
    mutate_bytes(name);
  } else {
    mutate(name, content, random);
  }
  parts = {bytes_of(reinterpret_cast<const uint8_t*>(content.data()), content.size())};
  return formats::make_zip(members);
}

}  // namespace

Bytes bytes_of(const uint8_t* data, size_t size) {
  const auto* first = reinterpret_cast<const std::byte*>(data);
  return formats::own({first, first + size});
}

void accept_refusal(const std::function<void()>& read) {
  try {
    read();
  } catch (const Error& error) {
    require(*error.what() != '\0', "an error says what is wrong");
  } catch (const std::bad_alloc&) {
    // read_file makes a FormatError of it.
  }
}

void require(bool promise, const char* what) {
  if (promise) return;
  std::fprintf(stderr, "broken promise: %s\n", what);
  std::abort();
}

void check(const aten::Graph& graph) {
  for (size_t i = 0; i < graph.symbols.size(); ++i) {
    const Symbol& symbol = graph.symbols[i];
    require(symbol.name == "s" + std::to_string(i), "no name from the file becomes a symbol's");
    require(symbol.range.min <= symbol.typical && symbol.typical <= symbol.range.max,
            "a typical value is within its range");
  }
  Values values(graph.value_count);
  for (const aten::Input& input : graph.inputs) {
    require(input.port.shape.size() <= formats::limits::rank, "an input's rank is limited");
    values.define(input.id);
  }
  for (const aten::Weight& weight : graph.weights) {
    check_weight(weight);
    values.define(weight.id);
  }
  for (const aten::Node& node : graph.nodes) {
    for (const aten::NamedArgument& named : node.arguments) values.use(named.argument);
    for (const aten::ValueId id : node.outputs) {
      if (id != -1) values.define(id);
    }
  }
  for (const aten::Output& output : graph.outputs) values.use(output.value);
  for (const aten::Mutation& mutation : graph.mutations) {
    values.use(mutation.target);
    values.use(mutation.value);
  }
}

void mutate_bytes(std::string& bytes) {
  const size_t size = bytes.size();
  bytes.resize(size + 64);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
}

size_t mutate_archive(uint8_t* data, size_t size, size_t max_size, unsigned seed,
                      EntryMutator mutate) {
  std::minstd_rand random(seed);
  Bytes changed;
  if (random() % 8 != 0) {
    accept_refusal([&] { changed = with_one_entry_changed(bytes_of(data, size), random, mutate); });
  }
  if (changed.span.empty() || changed.span.size() > max_size) {
    return LLVMFuzzerMutate(data, size, max_size);
  }
  std::memcpy(data, changed.span.data(), changed.span.size());
  return changed.span.size();
}

}  // namespace pumice::fuzz
