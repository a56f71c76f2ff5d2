#include "formats/mistakes.hpp"

#include <algorithm>

#include "formats/binary.hpp"
#include "ir/fail.hpp"

namespace pumice::formats {
namespace {

[[noreturn]] void ask_for_export(std::string_view kind) {
  fail<FormatError>(
      "this is {}; load the model in PyTorch and save it with "
      "torch.export.save(torch.export.export(model, inputs), \"model.pt2\")",
      kind);
}

/// ONNX has no magic number, but its writers put the IR version first, then one of a few fields.
bool looks_like_onnx(const Bytes& file) {
  const std::string_view text = as_text(file);
  constexpr std::string_view second_fields = "\x12\x1a\x22\x28\x32\x3a\x42";
  return text.size() > 3 && text[0] == '\x08' && text[1] > 0 && text[1] < 32 &&
         second_fields.find(text[2]) != std::string_view::npos;
}

bool looks_like_pickle(const Bytes& file) {
  const std::string_view text = as_text(file);
  return text.size() > 2 && text[0] == '\x80' && text[1] >= 2 && text[1] <= 5;
}

}  // namespace

void reject_placeholder(const Bytes& file) {
  if (has_text_at(file, 0, "version https://git-lfs")) {
    fail<FormatError>("this is a Git LFS pointer, not the file itself; run `git lfs pull`");
  }
  for (std::string_view start : {"<!DOCTYPE", "<!doctype", "<html"}) {
    if (has_text_at(file, 0, start)) {
      fail<FormatError>("this is a web page; download the file itself, from its raw link");
    }
  }
}

void reject_file(const Bytes& file) {
  reject_placeholder(file);
  if (has_text_at(file, 0, "GGUF")) ask_for_export("a GGUF file, which holds no graph");
  if (has_text_at(file, 8, "{\"")) ask_for_export("a safetensors file, which holds only weights");
  if (has_text_at(file, 4, "TFL3")) ask_for_export("a TensorFlow Lite model");
  if (has_text_at(file, 4, "FT01")) {
    fail<FormatError>("this .ptd file holds only weights; give the .pte file that goes with it");
  }
  if (has_text_at(file, 0, "\x93NUMPY")) fail<FormatError>("this is a NumPy array, not a model");
  if (has_text_at(file, 0, "\x1f\x8b")) fail<FormatError>("this is a gzip file; unpack it first");
  if (looks_like_pickle(file)) ask_for_export("a pickle or an old torch.save checkpoint");
  if (looks_like_onnx(file)) ask_for_export("an ONNX model");
  fail<FormatError>(
      "this is neither a .pt2 file from torch.export.save nor an ExecuTorch .pte file");
}

void reject_archive(const Zip& zip) {
  const auto holds = [&](std::string_view ending) {
    return std::ranges::any_of(zip.names(),
                               [&](const std::string& name) { return name.ends_with(ending); });
  };
  if (holds("constants.pkl")) ask_for_export("a TorchScript file");
  if (holds("data.pkl")) ask_for_export("a torch.save checkpoint, which holds no graph");
  if (holds("serialized_exported_program.json")) {
    fail<FormatError>("an old PyTorch wrote this file; export again with PyTorch 2.11 or later");
  }
  if (holds(".npy")) fail<FormatError>("this is an archive of NumPy arrays, not a model");
  if (holds(".pt2") || holds(".pte")) {
    fail<FormatError>("this zip archive has a model file inside; unpack it first");
  }
  fail<FormatError>("this zip archive is not a .pt2 file from torch.export.save");
}

}  // namespace pumice::formats
