#include "formats/pte/data.hpp"

#include <cstdlib>
#include <new>

#include "platform/file.hpp"

namespace pumice::formats::pte {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view header_text = "the file's header";

bool has_segments(const Bytes& file) { return has_text_at(file, 8, "eh00"); }

Bytes program_bytes(const Bytes& file) {
  if (!has_segments(file)) return file;
  return slice(file, 0, load<uint64_t>(file, 16, header_text), "the program");
}

Bytes segment_in(const Bytes& area, const fb::Segment& segment) {
  if (segment.size() == 0) return {};
  return slice(area, segment.offset(), segment.size(), "a segment of data");
}

template <class Root>
NamedData index_segments(const Flat<Root>& root, const Bytes& area) {
  NamedData index;
  size_t key_bytes = 0;
  for (const fb::NamedSegment* entry : items(root->named())) {
    key_bytes += text(entry->key()).size();
    if (key_bytes > root.bytes().span.size()) fail<FormatError>("the names of its data overlap");
    index.emplace(text(entry->key()),
                  segment_in(area, *at(root->segments(), entry->segment(), "segment")));
  }
  return index;
}

/// The .ptd of the same name as the program if there is one, else all those in its folder.
std::vector<fs::path> find_data_files(const fs::path& program) {
  const auto is_data_file = [](const fs::path& path) {
    std::error_code ignored;
    return path.extension() == ".ptd" && fs::is_regular_file(platform::unlimited(path), ignored);
  };
  const fs::path namesake = fs::path(program).replace_extension(".ptd");
  if (is_data_file(namesake)) return {namesake};
  std::vector<fs::path> paths =
      platform::list_folder(program.has_parent_path() ? program.parent_path() : ".");
  std::erase_if(paths, std::not_fn(is_data_file));
  return paths;
}

}  // namespace

NamedData parse_data_file(const Bytes& file) {
  if (!has_text_at(file, 8, "FH01")) fail<FormatError>("this is no .ptd file");
  const Flat<fb::DataFile> root(file, "FT01", "the list of weights");
  return index_segments(root, slice(file, load<uint64_t>(file, 32, header_text), "the data"));
}

Data::Data(const Bytes& file, fs::path path)
    : program_(program_bytes(file), "ET12", "the program"), path_(std::move(path)) {
  if (has_segments(file)) {
    segments_ = slice(file, load<uint64_t>(file, 24, header_text), "the data");
  }
  named_ = index_segments(program_, segments_);
}

Bytes Data::segment(uint64_t index) const {
  return segment_in(segments_, *at(program_->segments(), index, "segment"));
}

Bytes Data::inline_bytes(const fb::Blob& blob) const {
  const auto& bytes = present(blob.bytes(), "inline data");
  return {std::as_bytes(std::span(bytes.data(), bytes.size())), program_.bytes().owner};
}

Bytes Data::blob(const fb::Delegate& delegate) const {
  const fb::BlobReference& blob = present(delegate.blob(), "a delegate's data");
  if (blob.in_segment() != 0) return segment(blob.index());
  return inline_bytes(*at(program_->inline_blobs(), blob.index(), "delegate"));
}

Bytes Data::contents(const fb::Tensor& tensor) {
  const fb::TensorSource* source = tensor.source();
  if (source != nullptr && source->is_external() != 0) return named(text(source->name()));
  const fb::SegmentTable* table = program_->constants();
  if (tensor.place() != nullptr) {
    table = at(program_->mutable_tables(), source ? source->mutable_table() : 0, "buffer table");
  } else if (table == nullptr || count(table->offsets()) == 0) {
    return inline_bytes(*at(program_->inline_constants(), tensor.data_index(), "constant"));
  }
  return slice(segment(table->segment()), at(table->offsets(), tensor.data_index(), "constant"),
               "a constant");
}

void Data::read_data_files() {
  data_files_.emplace();
  for (const fs::path& path : find_data_files(path_)) {
    read_file(path, [&](const Bytes& file) { (*data_files_)[path] = parse_data_file(file); });
  }
}

Bytes Data::named(std::string_view key) {
  if (const auto found = named_.find(key); found != named_.end()) return found->second;
  if (path_.empty()) {
    fail<FormatError>("its weight '{}' is in a separate .ptd file, so it must be loaded by path",
                      printable(key));
  }
  if (!data_files_) read_data_files();
  const std::string namesake = platform::to_string(path_.filename().replace_extension(".ptd"));
  std::optional<Bytes> bytes;
  for (const auto& [path, index] : *data_files_) {
    const auto found = index.find(key);
    if (found == index.end()) continue;
    if (bytes) {
      fail<FormatError>("several .ptd files beside it hold '{}'; name the right one {}",
                        printable(key), namesake);
    }
    bytes = found->second;
  }
  if (bytes) return *bytes;
  fail<FormatError>("its weight '{}' is in a separate .ptd file; put that beside it as {}",
                    printable(key), namesake);
}

Bytes zeros(size_t size) {
  const std::shared_ptr<void> memory(std::calloc(std::max<size_t>(size, 1), 1), std::free);
  if (!memory) throw std::bad_alloc();
  return {{static_cast<const std::byte*>(memory.get()), size}, memory};
}

Bytes copy_of(const Bytes& bytes) { return own({bytes.span.begin(), bytes.span.end()}); }

}  // namespace pumice::formats::pte
