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
    // Each use has a formula of its own, or else the scores would be stored by one more dispatch.
    const auto with_ids = [&](Ref ids) {
      return Candidates{ids, penalized(gather(logits, ids), gather(marks, ids))};
    };
    const auto draw_from_top = [&](int64_t count) {
      const Ref ids = top(all.scores, count);
      const Ref first = call("expand_as.default", {{"self", {element(ids, 0)}}, {"other", {ids}}});
      return draw_from_best(with_ids(ids), with_ids(first).scores, count);
    };
    const Ref token = kind == SamplerKind::greedy     ? likeliest(all)
                      : kind == SamplerKind::unsorted ? draw_from_all(all)
                      : kind == SamplerKind::sorted
                          ? draw_from_top(vocab_size)
                          : draw_from_top(std::min(short_list, vocab_size));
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
    return race(all.ids, weights_of(all.scores, highest));
  }

  Ref draw_from_best(const Candidates& best, Ref highest, int64_t count) {
    const Ref ranks = count_to(count);
    const Ref beyond_k = binary("ge", ranks, integer(offsetof(SamplerIntegers, top_k)));
    const Ref weights = masked(weights_of(best.scores, highest), beyond_k, 0);
    const Ref beyond_p = binary("bitwise_and", binary("ge", excess_before(weights, count), 0),
                                binary("gt", ranks, 0));
    return race(best.ids, masked(weights, beyond_p, 0));
  }

  /// By rank: how far the weights before it exceed top_p of them all.
  Ref excess_before(Ref weights, int64_t count) {
    const Ref top_p = real(offsetof(SamplerReals, top_p));
    if (count > short_list) {
      const Ref sums = call("cumsum.default", {{"self", {weights}}, {"dim", Operand(0)}});
      return binary("sub", binary("sub", sums, weights), binary("mul", element(sums, -1), top_p));
    }
    // A sum for each rank takes one dispatch less.
    const Ref ranks = count_to(count);
    const Ref is_before = binary("gt", view(ranks, {-1, 1}), ranks);
    const Ref shares = binary("sub", builder_.cast(is_before, DType::float32, "before"), top_p);
    return call("sum.dim_IntList",
                {{"self", {binary("mul", shares, weights)}}, {"dim", Operand(1)}});
  }

  /// In proportion to the probabilities, with 1 for the highest score. That is NaN if the score is
  /// not finite.
  Ref weights_of(Ref scores, Ref highest) {
    const Ref temperature = real(offsetof(SamplerReals, temperature));
    return unary("exp", binary("div", binary("sub", scores, highest), temperature));
  }

  /// A token drawn by its weight. Each gets an exponential waiting time of its own, and the first
  /// to arrive wins. Unlike a search in the running sum, that seldom changes its mind when the
  /// logits are rounded differently.
  Ref race(Ref ids, Ref weights) {
    const Ref time = unary("neg", unary("log1p", unary("neg", uniform(ids))));
    const Ref is_out = binary("bitwise_or", binary("le", weights, 0),
                              binary("lt", weights, real(offsetof(SamplerReals, min_p))));
    const Ref speed = masked(binary("div", weights, time), is_out, -1);
    // The id rides below the speed's bits. The largest number of all ends in the bits of -1.
    const Ref bits = call("view.dtype", {{"self", {speed}}, {"dtype", {DType::int32}}});
    const Ref high =
        call("bitwise_left_shift.Tensor_Scalar",
             {{"self", {builder_.cast(bits, DType::int64, "speed")}}, {"other", Operand(32)}});
    const Ref entries = call("masked_fill.Scalar", {{"self", {binary("bitwise_or", high, ids)}},
                                                    {"mask", {unary("isnan", weights)}},
                                                    {"value", {int64_t{INT64_MAX}}}});
    return builder_.cast(builder_.cast(unary("amax", entries), DType::int32, "id"), DType::int64,
                         "token");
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

  Ref gather(Ref x, Ref ids) {
    return call("index_select.default", {{"self", {x}}, {"dim", Operand(0)}, {"index", {ids}}});
  }

  /// The ids of the highest scores, in order.
  Ref top(Ref scores, int64_t count) {
    const aten::ValueId values = builder_.new_value();
    const Ref ids{builder_.new_value()};
    builder_.add({.op = "aten.topk.default",
                  .name = "sampler_topk",
                  .arguments = {{"self", {scores}}, {"k", {count}}},
                  .outputs = {values, ids.id}});
    return ids;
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
