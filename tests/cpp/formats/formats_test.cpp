#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <random>

#if defined(__linux__)
#include <sys/resource.h>
#include <unistd.h>
#endif

#include "formats/binary.hpp"
#include "formats/builder.hpp"
#include "formats/model.hpp"
#include "formats/npy.hpp"
#include "formats/sympy.hpp"
#include "formats/zip.hpp"
#include "ir/fail.hpp"
#include "ops/lower/lower.hpp"
#include "platform/file.hpp"

namespace pumice::formats {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Bytes bytes_of(std::string_view text) {
  const auto bytes = std::as_bytes(std::span(text));
  return own({bytes.begin(), bytes.end()});
}

Bytes data_file(const std::string& name) {
  return platform::map_file(std::filesystem::path(PUMICE_TEST_DATA) / name);
}

/// The newest sample, with `change` applied to the entry whose name ends in `ending`.
Bytes changed(std::string_view ending, const std::function<void(std::string&)>& change) {
  Zip zip(data_file("torch_2_16.pt2"));
  std::vector<ZipMember> members;
  for (const std::string& name : zip.names()) {
    std::string text(as_text(zip.read(name)));
    if (name.ends_with(ending)) change(text);
    members.push_back({name, {bytes_of(text)}});
  }
  return make_zip(members);
}

Bytes replaced(std::string_view ending, std::string_view old, std::string_view text) {
  return changed(ending, [&](std::string& all) { all.replace(all.find(old), old.size(), text); });
}

template <class ErrorType = FormatError>
void expect_refusal(const Bytes& file, const char* message) {
  EXPECT_THAT([&] { parse_model(file); }, ThrowsMessage<ErrorType>(HasSubstr(message)));
}

Bytes npy(std::string_view header, std::string_view data = "") {
  return bytes_of(fmt::format("\x93NUMPY\1{0}{1}{0}{2}{3}", '\0', static_cast<char>(header.size()),
                              header, data));
}

class Pt2Versions : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Samples, Pt2Versions, testing::Values("torch_2_11.pt2", "torch_2_16.pt2"));

TEST_P(Pt2Versions, GiveTheUsersNamesAndSymbolicSizes) {
  const aten::Graph graph = parse_model(data_file(GetParam()));
  std::vector<std::string> names;
  for (const aten::Input& input : graph.inputs) names.push_back(input.port.name);
  for (const aten::Output& output : graph.outputs) names.push_back(output.name);
  ASSERT_THAT(names, ElementsAre("x", "pair_0", "pair_1", "count", "Gain", "sum", "scaled"));

  ASSERT_EQ(graph.symbols.size(), 2U);
  EXPECT_EQ(graph.symbols[0].range.min, 0);
  EXPECT_EQ(graph.symbols[0].range.max, 9);
  EXPECT_EQ(graph.symbols[0].typical, 3);
  EXPECT_EQ(graph.symbols[1].typical, 7);
  const std::vector<int64_t> values = {5, 11};
  EXPECT_EQ(graph.inputs[1].port.shape[0].evaluate(values), 6);
  EXPECT_EQ(graph.inputs[2].port.shape[0].evaluate(values), 10);
  EXPECT_TRUE(graph.inputs[3].port.is_number);
  EXPECT_EQ(graph.inputs[3].port.value.value_or(0).evaluate(values), 11);
}

TEST_P(Pt2Versions, LeaveWeightsInTheFile) {
  const Bytes file = data_file(GetParam());
  const aten::Graph graph = parse_model(file);
  ASSERT_EQ(graph.weights.size(), 5U);
  for (const aten::Weight& weight : graph.weights) EXPECT_EQ(weight.bytes.owner, file.owner);
  // Two views of one storage, at elements 1 and 15.
  EXPECT_THAT(graph.weights[0].strides, ElementsAre(1, 6));
  EXPECT_EQ(graph.weights[1].bytes.span.data() - graph.weights[0].bytes.span.data(), 14 * 4);
  EXPECT_EQ(load<float>(graph.weights[1].bytes, 0, "bias"), 15.0F / 8 - 1);
}

TEST_P(Pt2Versions, InlineWrappersAndKeepModulePaths) {
  const aten::Graph graph = parse_model(data_file(GetParam()));
  const auto linear = std::ranges::find(graph.nodes, "aten.linear.default", &aten::Node::op);
  ASSERT_NE(linear, graph.nodes.end());
  EXPECT_EQ(linear->module, "layers.0");
  // One is the model's, and one is in a guard.
  EXPECT_EQ(std::ranges::count(graph.nodes, "sym.mul", &aten::Node::op), 2);
  for (const aten::Node& node : graph.nodes) EXPECT_FALSE(node.op.starts_with("higher_order"));
}

TEST(Pt2, ReadsANewerMinorSchemaButNoNewerMajor) {
  const Bytes minor = replaced("model.json", R"("minor": 20)", R"("minor": 99, "novel": [{}])");
  EXPECT_EQ(parse_model(minor).inputs.size(), 5U);
  expect_refusal(replaced("model.json", R"("major": 8)", R"("major": 9)"), "update Pumice");
}

TEST(Pt2, ChecksWeightsAgainstTheirStorage) {
  const auto config = [](std::string_view old, std::string_view text) {
    return replaced("weights_config.json", old, text);
  };
  expect_refusal(config(R"("as_int": 15)", R"("as_int": 22)"), "cut off or damaged");
  expect_refusal(config(R"("as_int": 15)", R"("as_int": -1)"), "impossible strides");
  expect_refusal(config(R"("as_int": 6)", R"("as_int": 4611686018427387904)"), "impossible");
  expect_refusal(config(R"("as_int": 4)", R"("as_int": 4611686018427387904)"), "over the limit");
  expect_refusal(config("weight_0", "../../secret"), "the archive lacks");
  expect_refusal<UnsupportedError>(config(R"("use_pickle": false)", R"("use_pickle": true)"),
                                   "pickle");
  expect_refusal<UnsupportedError>(config(R"("dtype": 7)", R"("dtype": 34)"), "uint32");
}

TEST(Pt2, ChecksTheGraph) {
  expect_refusal(replaced("model.json", R"("self", "arg": {"as_tensor": {"name": "x")",
                          R"("self", "arg": {"as_tensor": {"name": "ghost")"),
                 "uses 'ghost' before defining it");
  expect_refusal(replaced("model.json", R"("max_val": 9)", R"("max_val": -1)"), "impossible range");
  expect_refusal(replaced("model.json", R"("nodes")", R"("knots")"), "damaged");
  expect_refusal(changed("model.json", [](std::string& text) { text += " {}"; }), "after its end");
  expect_refusal(changed("model.json", [](std::string& text) { text.assign(100'000, '['); }),
                 "levels of nesting");
}

TEST(Pt2, NoticesAFlippedBitInAWeight) {
  const Bytes file = data_file("torch_2_16.pt2");
  std::vector<std::byte> copy(file.span.begin(), file.span.end());
  copy[parse_model(file).weights[0].bytes.span.data() - file.span.data()] ^= std::byte{1};
  expect_refusal(own(copy), "checksum");
}

TEST(Pt2, RefusesEveryCutOffFile) {
  const Bytes file = data_file("torch_2_16.pt2");
  for (size_t size = 4; size < file.span.size(); size += 97) {
    expect_refusal(slice(file, 0, size, "a part"), "cut off");
  }
}

TEST(Sizes, AffineOnesAreSolvable) {
  EXPECT_EQ(parse_size("Integer(-3)"), (AffineSize{"", 0, -3}));
  EXPECT_EQ(parse_size("Symbol('s7', positive=True, integer=True)"), (AffineSize{"s7", 1, 0}));
  EXPECT_EQ(parse_size("Add(Mul(Integer(4), Add(Symbol('s'), Integer(1))), Integer(-6))"),
            (AffineSize{"s", 4, -2}));
  for (const char* text : {"Mul(Symbol('a'), Symbol('a'))", "Add(Symbol('a'), Symbol('b'))",
                           "FloorDiv(Symbol('a'), Integer(2))", "Float('1.5', precision=53)"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
}

TEST(Sizes, DamagedOnesAreRefused) {
  std::string deep;
  for (int i = 0; i < 10'000; ++i) deep += "Add(";
  for (const char* text : {"", "Integer(1", "Integer(x)", "Symbol('s", "Integer(1) 2", deep.c_str(),
                           "Mul(Integer(4294967296), Integer(4294967296))"}) {
    EXPECT_THROW(parse_size(text), FormatError) << printable(text);
  }
}

TEST(Npy, NormalisesOrderEndiannessAndWidth) {
  const Array array = parse_arrays(npy("{'descr': '>u2', 'fortran_order': True, 'shape': (2L, 3L)}",
                                       "\1\1\1\4\1\2\1\5\1\3\1\6"))[0];
  EXPECT_EQ(array.dtype, DType::int64);
  EXPECT_THAT(array.shape, ElementsAre(2, 3));
  for (int64_t i = 0; i < 6; ++i) EXPECT_EQ(load<int64_t>(array.bytes, 8 * i, "a value"), 257 + i);
}

TEST(Npy, NamesWhatIsWrong) {
  const auto expect = [](const Bytes& file, const char* message) {
    EXPECT_THAT([&] { parse_arrays(file); }, ThrowsMessage<FormatError>(HasSubstr(message)));
  };
  expect(npy("{'descr': '|O', 'shape': ()}"), "object");
  expect(npy("{'descr': [('a', '<f4')], 'shape': ()}"), "structured");
  expect(npy("{'descr': '<f4', 'shape': (2,)}", "1234567"), "cut off");
  expect(npy("{'descr': '<f4', 'shape': (-1,)}"), "negative");
  expect(npy("{'descr': '<f4', 'shape': (4294967296, 4294967296)}"), "over the limit");
  expect(npy("{'descr': '<u8', 'shape': ()}", "1234567\xff"), "does not fit");
  expect(npy("{'descr': '<f4'}"), "damaged");
}

#if defined(__linux__)
TEST(Npz, OneThatCannotBeFinishedLeavesTheOldFile) {
  const auto folder = std::filesystem::path(testing::TempDir()) / fmt::format("npz{}", getpid());
  std::filesystem::create_directory(folder);
  platform::write_file(folder / "y.npz", bytes_of("the old one").span);
  const Array array{"y", DType::uint8, {9000}, bytes_of(std::string(9000, 'y'))};

  // As on a disk that fills up.
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{4096, before.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  EXPECT_THROW(write_npz(folder / "y.npz", {&array, 1}), FormatError);
  setrlimit(RLIMIT_FSIZE, &before);

  EXPECT_EQ(as_text(platform::map_file(folder / "y.npz")), "the old one");
  EXPECT_EQ(std::filesystem::remove_all(folder), 2U) << "more than the folder and the file";
}
#endif

/// Damages `text` in a few places, in ways that often keep it nearly valid.
void mutate(std::string& text, std::mt19937& random) {
  for (size_t count = 1 + random() % 3; count > 0; --count) {
    const size_t at = random() % text.size();
    const size_t digit = text.find_first_of("0123456789", at);
    if (random() % 2 == 0 && digit != std::string::npos) {
      text.insert(digit, random() % 2 == 0 ? "-" : std::to_string(random()));
    } else {
      text[at] = random() % 2 == 0 ? text[random() % text.size()] : static_cast<char>(random());
    }
  }
}

TEST(Pt2, AnswersRandomDamageWithAGraphOrAnError) {
  std::mt19937 random(1);
  const auto damage = [&](std::string& text) { mutate(text, random); };
  int refused = 0;
  constexpr int rounds = 1500;
  for (int round = 0; round < rounds; ++round) {
    std::string whole(as_text(data_file("torch_2_11.pt2")));
    damage(whole);
    try {
      parse_model(round % 3 == 0 ? bytes_of(whole)
                                 : changed(round % 3 == 1 ? "model.json" : "config.json", damage));
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, rounds);
}

TEST(Pte, BecomesOneGraphWithOnlyTheBatchDynamic) {
  const aten::Graph source = parse_model(data_file("mixed.pte"));
  for (const char* op : {"et_vk.conv_with_clamp.default", "aten.log1p.default"}) {
    EXPECT_EQ(std::ranges::count(source.nodes, op, &aten::Node::op), 1) << op;
  }
  const Graph graph = ops::lower(source);
  EXPECT_EQ(to_string(graph.inputs.at(0).port.shape), "[s0, 3, 4]");
  EXPECT_EQ(to_string(graph.inputs.at(1).port.shape), "[s0, 2]");
  EXPECT_EQ(graph.symbols.at(0).range.max, 7);
}

TEST(Pte, RefusesEveryCutOffFile) {
  const Bytes file = data_file("mixed.pte");
  for (size_t size = 8; size < file.span.size(); size += 37) {
    expect_refusal(slice(file, 0, size, "a part"), "cut off");
  }
}

TEST(Pte, AnswersRandomDamageWithAGraphOrAnError) {
  std::mt19937 random(1);
  int refused = 0;
  constexpr int rounds = 3000;
  for (int round = 0; round < rounds; ++round) {
    std::string whole(as_text(data_file("mixed.pte")));
    whole[random() % whole.size()] = static_cast<char>(random() % (round % 2 == 0 ? 256 : 16));
    try {
      ops::lower(parse_model(bytes_of(whole)));
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, rounds);
}

TEST(GraphBuilder, StopsJustBeyondEachLimit) {
  formats::GraphBuilder builder;
  for (int i = 0; i < 1024; ++i) builder.add_symbol({"s", {0, 9}, 2});
  EXPECT_THROW(builder.add_symbol({"s", {0, 9}, 2}), FormatError);
  for (int i = 0; i < 2'000'000; ++i) builder.new_value();
  EXPECT_THROW(builder.new_value(), FormatError);
  builder.count_arguments(10'000'000);
  EXPECT_THROW(builder.count_arguments(1), FormatError);
}

}  // namespace
}  // namespace pumice::formats
