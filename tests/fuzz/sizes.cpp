// Fuzzes both parsers of expressions over sizes: SymPy's text, and the Python of guards.

#include <cstdlib>

#include "formats/limits.hpp"
#include "formats/pt2/guards.hpp"
#include "formats/sympy.hpp"
#include "fuzz.hpp"

using namespace pumice;

namespace {

void read_as_size(const std::string& text) {
  const auto size = formats::parse_size(text);
  if (!size) return;
  fuzz::require(
      std::max(std::abs(size->scale), std::abs(size->offset)) <= formats::limits::elements,
      "a size is within the limit");
}

void read_as_guard(const std::string& text) {
  formats::GraphBuilder builder;
  const Expr size = builder.add_symbol({.name = "s0", .range = {0, 9}});
  auto& inputs = builder.graph.inputs;
  inputs.push_back({builder.new_value(), {.shape = {size, 4}}});
  inputs.push_back({builder.new_value(), {.shape = {size + 1}}});
  inputs.push_back({builder.new_value(), {.dtype = DType::int64, .is_number = true}});
  formats::pt2::Json program;
  program["guards_code"].push_back(text);
  formats::pt2::read_guards(program, {}, {{"x", 0}, {"pair_0", 1}, {"mode"}, {"n", 2}}, builder);
  fuzz::check(builder.graph);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string text(data, data + size);
  fuzz::accept_refusal([&] { read_as_size(text); });
  fuzz::accept_refusal([&] { read_as_guard(text); });
  return 0;
}
