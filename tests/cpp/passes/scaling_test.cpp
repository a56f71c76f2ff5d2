// The work of a load, counted in bytes allocated, which unlike time is the same at each run.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <new>

#include "formats/builder.hpp"
#include "ops/lower/lower.hpp"
#include "runtime/call/method.hpp"

namespace {
thread_local size_t allocated_bytes = 0;
}

void* operator new(size_t size) {
  allocated_bytes += size;
  if (void* memory = std::malloc(std::max<size_t>(size, 1))) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace pumice {
namespace {

using aten::Ref;
using formats::GraphBuilder;

/// Makes the next value of a chain out of the last.
using Step = Ref (*)(GraphBuilder&, Ref);

Ref call(GraphBuilder& builder, const char* op, Ref self,
         std::vector<aten::NamedArgument> others = {}) {
  others.push_back({"self", {self}});
  return builder.call(op, fmt::format("node_{}", builder.graph.nodes.size()), std::move(others));
}

size_t work_of_loading(Step step, size_t nodes) {
  GraphBuilder builder;
  Ref x{builder.new_value()};
  builder.graph.inputs.push_back({x.id, {.name = "x", .shape = {4, 4}}});
  x = call(builder, "aten.exp.default", x);
  while (builder.graph.nodes.size() < nodes) x = step(builder, x);
  builder.graph.outputs.push_back({"y", {x}});

  const auto device = runtime::OpenDevice::get(Device::select().index, Limits::device);
  const size_t before = allocated_bytes;
  const runtime::Method method(device, ops::lower(builder.graph), {},
                               device->capabilities().target);
  return allocated_bytes - before;
}

void expect_linear(Step step, size_t nodes = 250) {
  // Shaders are compiled by the first load alone.
  work_of_loading(step, nodes);
  const size_t small = work_of_loading(step, nodes);
  EXPECT_LT(work_of_loading(step, 8 * nodes), 9 * small);
}

TEST(LoadGrowsLinearly, WithProducts) {
  expect_linear([](GraphBuilder& builder, Ref x) {
    return call(builder, "aten.relu.default", call(builder, "aten.mm.default", x, {{"mat2", {x}}}));
  });
}

TEST(LoadGrowsLinearly, WithViews) {
  expect_linear([](GraphBuilder& builder, Ref x) { return call(builder, "aten.t.default", x); },
                1000);
}

TEST(LoadGrowsLinearly, WithWritesInPlace) {
  expect_linear([](GraphBuilder& builder, Ref x) {
    const Ref row =
        call(builder, "aten.select.int", x, {{"dim", {int64_t{0}}}, {"index", {int64_t{1}}}});
    call(builder, "aten.neg_.default", row);
    return x;
  });
}

}  // namespace
}  // namespace pumice
