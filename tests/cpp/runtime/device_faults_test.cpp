// What the runtime asks of Vulkan, and what it does when Vulkan fails.

#include <gmock/gmock.h>

#include <climits>
#include <cstring>
#include <deque>
#include <numeric>

#include "embedding_file.hpp"
#include "faulty_vulkan.hpp"
#include "runtime/call/method.hpp"
#include "runtime/device/tensor.hpp"
#include "runtime/pipelines/fallback.hpp"
#include "shader/compile.hpp"

namespace pumice {
namespace {

using faulty_vulkan::Fault;
using runtime::Method;
using runtime::OpenDevice;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr const char* model_file = PUMICE_TEST_DATA "/torch_2_11.pt2";

/// x[n, 4] + 2 * weight[4], which has a constant to fold and a dynamic size.
Graph small_graph() {
  static constexpr std::array<float, 4> weight{10, 20, 30, 40};
  Graph graph{.symbols = {{"n", {0, 1 << 20}, 2}}};
  const Shape shape{Expr::symbol(0, "n", graph.symbols[0].range), 4};
  const Index at = variables(shape);
  const NodeId x = graph.add({.kind = Kind::input, .shape = shape});
  const NodeId w =
      graph.add({.kind = Kind::weight, .shape = {4}, .bytes = {std::as_bytes(std::span(weight))}});
  const NodeId twice = graph.add({.shape = {4}, .body = graph.load(w, variables({4})) * 2.0});
  const NodeId y =
      graph.add({.shape = shape, .body = graph.load(x, at) + graph.load(twice, {at[1]})});
  graph.inputs = {{{.name = "x", .shape = shape}, x}};
  graph.outputs = {{{.name = "y", .shape = shape}, y}};
  return graph;
}

Tensor counting(int64_t rows) {
  Tensor x(DType::float32, {rows, 4});
  std::iota(static_cast<float*>(x.mutable_data()), static_cast<float*>(x.mutable_data()) + 4 * rows,
            0);
  return x;
}

void expect_right_answer(Method& method, int64_t rows) {
  const Tensor y = method.run({counting(rows)}).at(0);
  ASSERT_EQ(y.elements(), 4 * rows);
  for (int64_t i = 0; i < y.elements(); ++i) {
    ASSERT_EQ(static_cast<const float*>(y.data())[i], float(i + 20 * (i % 4 + 1)));
  }
}

Method make_method(const std::shared_ptr<OpenDevice>& device) {
  return {device, small_graph(), {.storage = Storage::texture}, device->capabilities().target};
}

/// On a device of its own, so that nothing at all should be left afterwards.
void whole_life() {
  Method method = make_method(std::make_shared<OpenDevice>(Device::select().index, Limits::device));
  expect_right_answer(method, 3);
  method.profile({counting(3)}, 1, method.model().state);
}

/// Counts its calls in each of `size` elements, and returns the last two sums.
Graph counting_graph(int64_t size) {
  Graph graph;
  const Shape shape{size};
  const NodeId step = graph.add({.kind = Kind::input, .shape = {1}});
  const NodeId old = graph.add({.kind = Kind::input, .shape = shape});
  const NodeId sum = graph.add(
      {.shape = shape, .body = graph.load(old, variables(shape)) + graph.load(step, {0})});
  const NodeId last =
      graph.add({.shape = {2}, .body = graph.load(sum, {variables({2})[0] + (size - 2)})});
  graph.inputs = {{{.name = "step", .shape = {1}}, step}};
  graph.outputs = {{{.name = "last", .shape = {2}}, last}};
  const auto initial = std::make_shared<std::vector<float>>(size, 10);
  graph.states = {{"count", old, sum, {std::as_bytes(std::span(*initial)), initial}}};
  return graph;
}

float step_by(Method& method, float step) {
  const Tensor input =
      TensorAccess::upload(Tensor::borrow(DType::float32, {1}, &step), method.open_device());
  return *static_cast<const float*>(method.run({input}).at(0).to_host().data());
}

/// The same with state and resident tensors, on a device whose memory the host cannot reach.
void life_with_state() {
  const auto device = std::make_shared<OpenDevice>(Device::select().index, Limits::minimum);
  Method method(device, counting_graph(8), {}, device->capabilities().target);
  EXPECT_EQ(step_by(method, 1), 11);
  method.reset();
}

/// Fails `function` at each of its calls in turn.
void expect_clean_failures(const std::string& function, int calls, Fault fault,
                           void (*life)() = whole_life) {
  for (int skip = 0; skip < calls; ++skip) {
    SCOPED_TRACE(function + " call " + std::to_string(skip));
    const auto before = faulty_vulkan::live_objects();
    // The allocator tries again, so its shortage has to last.
    const bool retried = function == "vkAllocateMemory" || function == "vkMapMemory" ||
                         function.starts_with("vkBind");
    faulty_vulkan::arm(function, fault, skip, retried ? INT_MAX : 1);
    try {
      life();
      // It checked its answer. Memory that is mapped already may serve in place of new.
      EXPECT_EQ(function, "vkMapMemory");
    } catch (const DeviceError&) {
      SUCCEED();
    }
    EXPECT_TRUE(faulty_vulkan::disarm());
    EXPECT_EQ(faulty_vulkan::live_objects(), before);
  }
}

std::map<std::string, int> calls_in(void (*life)()) {
  life();  // Vulkan starts only once.
  faulty_vulkan::take_calls();
  life();
  auto calls = faulty_vulkan::take_calls();
  // How often a fence is polled, and whether it is then waited for, is a matter of timing.
  if (calls.erase("vkGetFenceStatus") > 0) {
    calls.erase("vkWaitForFences");
    calls["vkGetFenceStatus"] = 1;
  }
  return calls;
}

TEST(DeviceFaults, OutOfMemoryAnywhereIsAnErrorAndLeaksNothing) {
  for (const auto life : {whole_life, life_with_state}) {
    const auto calls = calls_in(life);
    EXPECT_GE(calls.size(), 15);
    for (const auto& [function, count] : calls) {
      expect_clean_failures(function, count, Fault::out_of_memory, life);
    }
    life();
  }
}

TEST(DeviceFaults, ALostOrStuckDeviceIsAnErrorAndLeaksNothing) {
  for (const auto life : {whole_life, life_with_state}) {
    auto calls = calls_in(life);
    for (const char* function : {"vkCreateDevice", "vkQueueSubmit", "vkGetFenceStatus",
                                 "vkWaitForFences", "vkGetQueryPoolResults"}) {
      expect_clean_failures(function, calls[function], Fault::lost_device, life);
    }
    expect_clean_failures("vkWaitForFences", calls["vkWaitForFences"], Fault::timeout, life);
  }
}

TEST(DeviceFaults, OutOfMemoryWhileVulkanStartsIsAnErrorAndLeaksNothing) {
  if (faulty_vulkan::ran_in_a_new_process()) return;
  // Lists take one call for the count, and one for the items.
  const std::pair<const char*, int> calls[] = {{"vkEnumerateInstanceVersion", 1},
                                               {"vkEnumerateInstanceExtensionProperties", 2},
                                               {"vkCreateInstance", 1},
                                               {"vkEnumeratePhysicalDevices", 2}};
  for (const auto& [function, count] : calls) {
    expect_clean_failures(function, count, Fault::out_of_memory);
  }
  whole_life();
}

TEST(DeviceFaults, AModelOutlivesAShortageOfMemory) {
  Method method = make_method(OpenDevice::get(Device::select().index, Limits::device));
  // A whole tile of texels, so that each larger size needs a larger texture.
  int64_t rows = 32;
  for (const char* function : {"vkCreateImage", "vkCreateBuffer", "vkEndCommandBuffer",
                               "vkAllocateDescriptorSets", "vkQueueSubmit"}) {
    expect_right_answer(method, rows);
    faulty_vulkan::arm(function, Fault::out_of_memory);
    EXPECT_THROW(method.run({counting(4 * rows)}), DeviceError) << function;
    faulty_vulkan::disarm();
    expect_right_answer(method, rows);
    rows *= 4;
  }
}

TEST(DeviceFaults, AHalfWrittenStateIsRefusedUntilItIsReset) {
  const auto device = OpenDevice::get(Device::select().index, Limits::device);
  // So large that a software device takes it in several submissions.
  Method method(device, counting_graph(8 << 20), {}, device->capabilities().target);
  const auto expect_refusal_until_reset = [&] {
    EXPECT_TRUE(faulty_vulkan::disarm());
    EXPECT_THAT([&] { step_by(method, 1); }, ThrowsMessage<DeviceError>(HasSubstr("reset()")));
    method.reset();
    EXPECT_EQ(step_by(method, 1), 11);
  };
  faulty_vulkan::arm("vkQueueSubmit", Fault::out_of_memory);
  EXPECT_THROW(method.reset(), DeviceError);
  expect_refusal_until_reset();
  if (!device->capabilities().target.software) return;
  faulty_vulkan::arm("vkQueueSubmit", Fault::out_of_memory, 1);
  EXPECT_THROW(method.run({Tensor(DType::float32, {1})}), DeviceError);
  expect_refusal_until_reset();
}

TEST(DeviceFaults, LoadingAgainReplacesALostDevice) {
  const Model model = Model::load(model_file);
  const std::vector<Tensor> inputs = internal::typical_inputs(model);
  const Tensor expected = model.run(inputs).at(0);
  faulty_vulkan::arm("vkQueueSubmit", Fault::lost_device);
  EXPECT_THAT([&] { model.run(inputs); }, ThrowsMessage<DeviceError>(HasSubstr("lost")));
  faulty_vulkan::disarm();
  EXPECT_THAT([&] { model.run(inputs); }, ThrowsMessage<DeviceError>(HasSubstr("load the model")));
  const Tensor again = Model::load(model_file).run(inputs).at(0);
  EXPECT_EQ(std::memcmp(again.data(), expected.data(), expected.bytes()), 0);
}

TEST(DeviceFaults, ABaselineShaderThatFailsToBuildIsNamed) {
  faulty_vulkan::arm("vkCreateComputePipelines", Fault::compiler_failure, 0, INT_MAX);
  EXPECT_THAT([] { Model::load(model_file, {.tier = Tier::baseline}); },
              ThrowsMessage<DeviceError>(HasSubstr("of tier baseline")));
  faulty_vulkan::disarm();
}

TEST(DeviceFaults, AShaderThatFailsToBuildFallsToALowerTier) {
  const auto device = OpenDevice::get(Device::select().index, Limits::device);
  if (device->capabilities().target.tier() == Tier::baseline) GTEST_SKIP();
  // A softmax, whose one kernel uses subgroups where it may.
  const Shape shape{2, 256};
  Graph graph;
  const NodeId x = graph.add({.kind = Kind::input, .shape = shape});
  const NodeId y = graph.add({.kind = Kind::row,
                              .shape = shape,
                              .operands = {{Role::element, graph.load(x, variables(shape))}},
                              .body = Term::result(DType::float32),
                              .axes = {1}});
  graph.inputs = {{{.name = "x", .shape = shape}, x}};
  graph.outputs = {{{.name = "y", .shape = shape}, y}};

  for (const char* function : {"vkCreateShaderModule", "vkCreateComputePipelines"}) {
    std::string warning;
    const Options options{.on_warning = [&](const std::string& text) { warning = text; }};
    faulty_vulkan::arm(function, Fault::compiler_failure);
    Method method = runtime::with_fallback(
        options, device->capabilities().target,
        [&](const Target& target) { return Method(device, graph, {}, target); });
    faulty_vulkan::disarm();
    EXPECT_THAT(warning, HasSubstr("using tier baseline instead"));
    const Tensor even = method.run({Tensor(DType::float32, {2, 256})}).at(0);
    EXPECT_THAT(std::span(static_cast<const float*>(even.data()), 512),
                testing::Each(testing::FloatEq(1.0F / 256)));
  }
}

TEST(DeviceFaults, AModelThatCannotFitIsRefusedAtLoad) {
  Graph graph;
  const Shape gibibyte{1 << 28};
  for (int i = 0; i < 1024; ++i) {
    graph.inputs.push_back(
        {{.shape = gibibyte}, graph.add({.kind = Kind::input, .shape = gibibyte})});
  }
  graph.outputs = {{{.shape = {1}}, graph.add({.shape = {1}, .body = 1.0})}};
  const auto device = OpenDevice::get(Device::select().index, Limits::device);
  EXPECT_THAT([&] { Method(device, graph, {}, device->capabilities().target); },
              ThrowsMessage<DeviceError>(HasSubstr("1099511627808 bytes are needed and")));
}

TEST(Limits, TheWeakestDeviceIsCreatedWithNothingOptional) {
  const gpu::Context context(Device::select().index, Limits::minimum);
  // A device that has the portability subset may not be used without it.
  EXPECT_THAT(faulty_vulkan::last_device_options(),
              testing::Each(testing::Eq("VK_KHR_portability_subset")));
  const Target& target = context.capabilities().target;
  EXPECT_EQ(target.tier(), Tier::baseline);
  EXPECT_TRUE(target.features.empty());
  EXPECT_THAT(
      (std::vector<int64_t>{target.max_invocations, target.shared_bytes, target.max_groups,
                            target.storage_buffers, target.storage_images, target.binding_bytes,
                            target.offset_alignment, target.push_constant_bytes,
                            target.uniform_bytes, target.texture_size}),
      testing::ElementsAre(128, 16384, 65535, 4, 4, 128 << 20, 256, 128, 16384, 4096));
}

TEST(Limits, EachDispatchIsCheckedAgainstThoseInForce) {
  const auto context = OpenDevice::get(Device::select().index, Limits::minimum)->context;
  const shader::Spirv spirv = shader::compile(
      "#version 450\nlayout(binding = 0) buffer B { int x; };\nvoid main() { x = 1; }",
      Tier::baseline);
  std::vector<std::byte> driver_cache;
  const gpu::Pipeline pipeline(context, {spirv, {gpu::DescriptorType::storage_buffer}},
                               driver_cache);
  const int64_t most = 128 << 20;
  const gpu::Buffer buffer(context, most + 256, gpu::Memory::device);
  gpu::Commands commands(context);
  const auto bind = [&](int64_t offset, int64_t bytes) {
    commands.bind(pipeline, std::array{gpu::Descriptor{&buffer, offset, bytes}}, {});
  };
  EXPECT_THROW(bind(0, most + 16), DeviceError);
  EXPECT_THROW(bind(64, 16), DeviceError);
  EXPECT_THROW(bind(512, most), DeviceError);
  bind(256, most);
  commands.dispatch({65535, 1, 1});
  EXPECT_THAT([&] { commands.dispatch({65536, 1, 1}); },
              ThrowsMessage<DeviceError>(HasSubstr("the limit is 65535")));
  EXPECT_THROW(gpu::Image(context, 16, 4097, 8), DeviceError);
}

TEST(Limits, AScatterTooLongForASoftwareDeviceIsRefused) {
  const auto device = OpenDevice::get(Device::select().index, Limits::minimum);
  if (!device->capabilities().target.software) GTEST_SKIP();
  // Sums as many ones as its input says, as a scatter does its writes to one place.
  Graph graph;
  const NodeId count = graph.add({.kind = Kind::input, .dtype = DType::int32});
  const Term steps = graph.load(count, {});
  const Term step = Term::index(Expr::index(0, 1 << 24));
  const NodeId sum =
      graph.add({.kind = Kind::reduce,
                 .dtype = DType::int32,
                 .inner = {1 << 24},
                 .operands = {{Role::element, cast(apply(Op::less, {step, steps}), DType::int32)},
                              {Role::step_limit, steps}},
                 .body = Term::result(DType::int32)});
  graph.inputs = {{{.name = "count", .dtype = DType::int32}, count}};
  graph.outputs = {{{.name = "sum", .dtype = DType::int32}, sum}};
  Method method(device, graph, {}, device->capabilities().target);
  const auto sum_ones = [&](int32_t writes) {
    return *static_cast<const int32_t*>(
        method.run({Tensor::borrow(DType::int32, {}, &writes)}).at(0).data());
  };
  EXPECT_EQ(sum_ones(7'680'000), 7'680'000);
  EXPECT_THAT([&] { sum_ones(9'000'000); }, ThrowsMessage<InputError>(HasSubstr("too often")));
}

/// Makes `action` meet an interrupt at the first place that asks.
void interrupted(const std::function<void()>& action) {
  internal::set_interrupt_check([] { return true; });
  EXPECT_THAT(action, ThrowsMessage<Error>(HasSubstr("interrupted")));
  internal::set_interrupt_check(nullptr);
}

TEST(Interrupts, EndALoadOrACallAndLeaveNothingBehind) {
  const auto device = std::make_shared<OpenDevice>(Device::select().index, Limits::device);
  const auto before = faulty_vulkan::live_objects();
  interrupted([&] { make_method(device); });
  EXPECT_EQ(faulty_vulkan::live_objects(), before);
  Method method = make_method(device);
  expect_right_answer(method, 3);
  interrupted([&] { method.run({counting(3)}); });
  expect_right_answer(method, 3);
}

TEST(Interrupts, LetACallThatChangesStateFinish) {
  const Model model = Model::load(PUMICE_TEST_DATA "/counter.pt2");
  const std::vector<Tensor> inputs = internal::typical_inputs(model);
  model.run(inputs);
  internal::set_interrupt_check([] { return true; });
  EXPECT_NO_THROW(model.run(inputs));
  internal::set_interrupt_check(nullptr);
}

TEST(Calls, ASteadyLoopOnlySubmits) {
  const Model model = Model::load(model_file);
  const std::vector<Tensor> on_host = internal::typical_inputs(model);
  std::vector<Tensor> resident = on_host;
  for (Tensor& input : resident) {
    if (!input.shape().empty()) input = input.to(model.device());
  }
  for (const auto& inputs : {on_host, resident}) {
    std::vector<Tensor> outputs;
    for (int i = 0; i < 3; ++i) outputs = model.run(inputs);
    faulty_vulkan::take_calls();
    for (int i = 0; i < 10; ++i) outputs = model.run(inputs);
    auto calls = faulty_vulkan::take_calls();
    for (const char* function : {"vkResetFences", "vkGetFenceStatus", "vkWaitForFences",
                                 "vkFlushMappedMemoryRanges", "vkInvalidateMappedMemoryRanges"}) {
      calls.erase(function);
    }
    EXPECT_THAT(calls, testing::ElementsAre(testing::Pair("vkQueueSubmit", 10)));
  }
}

TEST(Calls, ASteadyLoopOfCallsInFlightOnlySubmits) {
  const Model step = embedding::method("step", {.precision = Precision::fp16});
  const Model pick = embedding::method("pick");
  const Tensor token = embedding::id(1).to(step.device());
  const Tensor logits = embedding::full({1, 16}, 0).to(step.device());
  std::deque<Call> in_flight;
  std::map<std::string, int> calls;
  for (const int rounds : {4, 10}) {
    for (int i = 0; i < rounds; ++i) {
      step.submit({token, embedding::id(i % 2), embedding::full({1}, 1)}, {logits});
      in_flight.push_back(pick.submit({logits}, {token}));
      for (; in_flight.size() > 1; in_flight.pop_front()) in_flight.front().result();
    }
    calls = faulty_vulkan::take_calls();
  }
  in_flight.back().result();
  for (const char* function : {"vkResetFences", "vkGetFenceStatus", "vkWaitForFences",
                               "vkFlushMappedMemoryRanges", "vkInvalidateMappedMemoryRanges"}) {
    calls.erase(function);
  }
  EXPECT_THAT(calls, testing::ElementsAre(testing::Pair("vkQueueSubmit", 20)));
}

TEST(Calls, OneThatTheQueueRefusesSpoilsNoOther) {
  const Model model = embedding::method("step");
  const Model reference = model.clone();
  const std::vector inputs{embedding::id(1), embedding::id(0), embedding::full({1}, 1)};
  const Call before = model.submit(inputs);
  faulty_vulkan::arm("vkQueueSubmit", Fault::out_of_memory);
  const Call refused = model.submit(inputs);
  EXPECT_TRUE(faulty_vulkan::disarm());
  const Call after = model.submit(inputs);
  EXPECT_THROW(refused.result(), DeviceError);
  for (const Call& call : {before, after}) {
    EXPECT_EQ(embedding::floats(call.result().at(0)),
              embedding::floats(reference.run(inputs).at(0)));
  }
}

TEST(Calls, ModelsShareTheDeviceAndPipelinesAndLeaveNothingBehind) {
  const Model first = Model::load(model_file, {.fuse = false});
  auto before = faulty_vulkan::live_objects();
  {
    const Model second = Model::load(model_file, {.fuse = false});
    second.run(internal::typical_inputs(second));
    auto live = faulty_vulkan::live_objects();
    EXPECT_EQ(live["vkCreateDevice"], before["vkCreateDevice"]);
    EXPECT_EQ(live["vkCreateComputePipelines"], before["vkCreateComputePipelines"]);
  }
  auto after = faulty_vulkan::live_objects();
  // The allocator keeps an empty block of each kind of memory.
  after["vkAllocateMemory"] = before["vkAllocateMemory"];
  EXPECT_EQ(after, before);
}

}  // namespace
}  // namespace pumice
