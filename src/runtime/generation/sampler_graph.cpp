#include "runtime/generation/sampler_graph.hpp"

#include <algorithm>
#include <limits>

#include "formats/binary.hpp"
#include "formats/builder.hpp"

namespace pumice::llm {
namespace {

using aten::Ref;

/// A tensor or a number.
struct Operand : aten::Argument {
  // NOLINTBEGIN(google-explicit-constructor): these stand in formulas as they do in Python
  Operand(Ref tensor) : Argument{tensor} {}
  Operand(int number) : Argument{int64_t{number}} {}
  Operand(double number) : Argument{number} {}
  // NOLINTEND(google-explicit-constructor)
};

/// Some tokens, and their logits.
struct Candidates {
  Ref ids;
  Ref scores;
};

class SamplerBuilder {
 public:
  aten::Graph relay() && { return finish(input("likeliest", DType::int64, {})); }

  aten::Graph chooser(SamplerKind kind, int64_t vocab_size) && {
    const Ref logits = element(input("logits", DType::float32, {1, vocab_size}), 0);
    reals_ = input("reals", DType::float32, {4});
    integers_ = input("integers", DType::int32, {4});
    const Ref marks = add_marks(vocab_size);
    const Candidates all{count_to(vocab_size), penalized(logits, marks)};
    const Ref token = kind == SamplerKind::greedy     ? likeliest(all)
                      : kind == SamplerKind::unsorted ? draw_from_all(all)
                      : kind == SamplerKind::sorted
                          ? draw_from_best(all, vocab_size)
                          : draw_from_best(all, std::min(short_list, vocab_size));
    const Ref marked =
        where(binary("eq", all.ids, token), binary("bitwise_or", marks, seen_mark), marks);
    builder_.graph.mutations.push_back({marks.id, marked.id});
    return finish(token);
  }

 private:
  Ref penalized(Ref logits, Ref marks) {
    const auto has = [&](Operand mark) {
      return binary("ne", binary("bitwise_and", builder_.cast(marks, DType::int32, "marks"), mark),
                    0);
    };
    const Ref penalty = real(offsetof(SamplerReals, penalty));
    const Ref lowered = where(binary("lt", logits, 0), binary("mul", logits, penalty),
                              binary("div", logits, penalty));
    return masked(where(has(seen_mark), lowered, logits),
                  has(integer(offsetof(SamplerIntegers, banned_marks))),
                  -std::numeric_limits<double>::infinity());
  }

  Ref likeliest(const Candidates& all) {
    return if_finite(unary("amax", all.scores), unary("argmax", all.scores));
  }

  Ref draw_from_all(const Candidates& all) {
    const Ref highest = unary("amax", all.scores);
    return if_finite(highest, race(all.ids, weights_of(all.scores, highest, true)));
  }

  Ref draw_from_best(const Candidates& all, int64_t count) {
    const Candidates best = top(all.scores, count);
    const Ref highest = element(best.scores, 0);
    const Ref ranks = count_to(count);
    const Ref beyond_k = binary("ge", ranks, integer(offsetof(SamplerIntegers, top_k)));
    const Ref weights = masked(weights_of(best.scores, highest, false), beyond_k, 0);

    const Ref sums = call("cumsum.default", {{"self", {weights}}, {"dim", Operand(0)}});
    const Ref needed = binary("mul", element(sums, -1), real(offsetof(SamplerReals, top_p)));
    const Ref beyond_p = binary("bitwise_and", binary("ge", binary("sub", sums, weights), needed),
                                binary("gt", ranks, 0));
    const Ref kept =
        masked(weights_of(best.scores, highest, true), binary("bitwise_or", beyond_k, beyond_p), 0);
    const Ref rank = view(race(best.ids, kept), {1});
    const Ref token = call("index_select.default",
                           {{"self", {best.ids}}, {"dim", Operand(0)}, {"index", {rank}}});
    return if_finite(highest, element(token, 0));
  }

  /// In proportion to the probabilities, with 1 for the highest score.
  Ref weights_of(Ref scores, Ref highest, bool with_min_p) {
    const Ref logs =
        binary("div", binary("sub", scores, highest), real(offsetof(SamplerReals, temperature)));
    const Ref weights = unary("exp", logs);
    if (!with_min_p) return weights;
    return masked(weights, binary("lt", logs, real(offsetof(SamplerReals, log_min_p))), 0);
  }

  /// The place of a token drawn by its weight. Each token gets an exponential waiting time of its
  /// own, and the first to arrive wins. Unlike a search in the running sum, that seldom changes its
  /// mind when the logits are rounded differently.
  Ref race(Ref ids, Ref weights) {
    const Ref time = unary("neg", unary("log1p", unary("neg", uniform(ids))));
    return unary("argmax", masked(binary("div", weights, time), binary("le", weights, 0), -1));
  }

  /// In (0, 1], as a function of the token and the key.
  Ref uniform(Ref ids) {
    const size_t key = offsetof(SamplerIntegers, key);
    Ref bits = builder_.cast(ids, DType::int32, "bits");
    bits = scrambled(binary("add", bits, integer(key)));
    bits = scrambled(binary("bitwise_xor", bits, integer(key + 4)));
    return binary("mul", binary("add", binary("bitwise_and", bits, INT32_MAX), 0.5), 0x1p-31);
  }

  /// MurmurHash3's finaliser.
  Ref scrambled(Ref bits) {
    const auto folded = [&](Ref x, int by) {
      const Ref shifted =
          call("bitwise_right_shift.Tensor_Scalar", {{"self", {x}}, {"other", Operand(by)}});
      return binary("bitwise_xor", x, binary("bitwise_and", shifted, (1 << (32 - by)) - 1));
    };
    bits = binary("mul", folded(bits, 16), static_cast<int32_t>(0x85ebca6bU));
    bits = binary("mul", folded(bits, 13), static_cast<int32_t>(0xc2b2ae35U));
    return folded(bits, 16);
  }

  Ref if_finite(Ref highest, Ref token) {
    return masked(token, unary("logical_not", unary("isfinite", highest)), -1);
  }

  Ref input(const char* name, DType dtype, Shape shape) {
    const aten::ValueId id = builder_.new_value();
    builder_.graph.inputs.push_back(
        {id, {.name = name, .dtype = dtype, .shape = std::move(shape)}});
    return {id};
  }

  Ref add_marks(int64_t vocab_size) {
    const aten::ValueId id = builder_.new_value();
    builder_.graph.weights.push_back({id,
                                      marks_state,
                                      DType::uint8,
                                      {vocab_size},
                                      {1},
                                      formats::own(std::vector<std::byte>(vocab_size))});
    return {id};
  }

  aten::Graph finish(Ref token) {
    builder_.graph.outputs = {{"next", {view(token, {1, 1})}}, {"token", {token}}};
    return std::move(builder_.graph);
  }

  Ref real(size_t offset) { return element(reals_, static_cast<int>(offset / 4)); }
  Ref integer(size_t offset) { return element(integers_, static_cast<int>(offset / 4)); }

  // PyTorch's operators.

  Ref call(const std::string& op, std::vector<aten::NamedArgument> arguments) {
    return builder_.call("aten." + op, "sampler_" + op, std::move(arguments));
  }

  Ref unary(const std::string& op, Ref x) { return call(op + ".default", {{"self", {x}}}); }

  Ref binary(const std::string& op, Ref a, const Operand& b) {
    const char* overload = std::holds_alternative<Ref>(b.value) ? ".Tensor" : ".Scalar";
    return call(op + overload, {{"self", {a}}, {"other", b}});
  }

  Ref where(Ref condition, Ref a, Ref b) {
    return call("where.self", {{"condition", {condition}}, {"self", {a}}, {"other", {b}}});
  }

  Ref masked(Ref x, Ref mask, const Operand& value) {
    return call("masked_fill.Scalar", {{"self", {x}}, {"mask", {mask}}, {"value", value}});
  }

  Ref element(Ref x, int index) {
    return call("select.int", {{"self", {x}}, {"dim", Operand(0)}, {"index", Operand(index)}});
  }

  Ref view(Ref x, std::initializer_list<int> sizes) {
    aten::Argument::List list;
    for (const int size : sizes) list.push_back(Operand(size));
    return call("view.default", {{"self", {x}}, {"size", {std::move(list)}}});
  }

  Ref count_to(int64_t end) { return call("arange.default", {{"end", {end}}}); }

  Candidates top(Ref scores, int64_t count) {
    const Candidates best{{builder_.new_value()}, {builder_.new_value()}};
    builder_.add({.op = "aten.topk.default",
                  .name = "sampler_topk",
                  .arguments = {{"self", {scores}}, {"k", {count}}},
                  .outputs = {best.scores.id, best.ids.id}});
    return best;
  }

  formats::GraphBuilder builder_;
  Ref reals_;
  Ref integers_;
};

}  // namespace

aten::Graph sampler_graph(SamplerKind kind, int64_t vocab_size) {
  return kind == SamplerKind::relay ? SamplerBuilder().relay()
                                    : SamplerBuilder().chooser(kind, vocab_size);
}

Options sampler_options(Options options) {
  const Options usual;
  options.precision = usual.precision;
  options.storage = usual.storage;
  options.packing = usual.packing;
  options.fuse = usual.fuse;
  options.tune = usual.tune;
  options.method = usual.method;
  // It is loaded later, when the caller no longer expects to hear of a load.
  options.on_progress = nullptr;
  return options;
}

}  // namespace pumice::llm
