#include "ops/linalg/matmul.hpp"
#include "ops/lower/invoke.hpp"
#include "ops/movement/movement.hpp"

// The operators that ExecuTorch's exporter fuses from floating-point ones, and its KV cache.
namespace pumice::ops {
namespace {

constexpr const char* aten_attention = "aten.scaled_dot_product_attention.default";

Value conv_with_clamp(Call& c) {
  // A ReLU's upper bound is the largest double.
  constexpr double none = std::numeric_limits<float>::max();
  Value x = convolve(c, c.tensor("input"), c.tensor("weight"), c.optional_tensor("bias"),
                     c.flag("transposed"));
  if (const double low = c.constant("output_min", -none); low > -none) x = maximum(x, low);
  if (const double high = c.constant("output_max", none); high < none) x = minimum(x, high);
  return x;
}

Value vulkan_rms_norm(Call& c) {
  const Value x = c.tensor("x");
  Call::require_rank(x, 1, x.rank());
  const Value weight = expand(c, c.tensor("weight"), x.shape());
  return c.row(Norm::rms, x, {x.rank() - 1}, c.constant("eps"),
               [&](const Term& normal, const Index& i) { return normal * weight.at(i); });
}

Value grid_priors(Call& c) {
  const Value x = c.tensor("self");
  const Expr& width = x.size(-1);
  const Value cells = c.generate({x.size(-2) * width, 2}, DType::float32, [&](const Index& i) {
    return Term::index(choose(equal(i[1], 0), i[0] % width, i[0] / width));
  });
  return ((cells + c.constant("offset")) * c.tensor("stride")).as(x.dtype());
}

/// Rotates neighbouring pairs of the last dimension. `cos` and `sin` have one entry per pair.
Value rotate_pairs(Call& c, const Value& x, const Value& cos, const Value& sin) {
  const int last = x.rank() - 1;
  c.require(equal(x.size(last) % 2, 0), "size {} is odd", {x.size(last)});
  const Shape pairs = replaced(x.shape(), last, x.size(last) / 2);
  const Value cosines = expand(c, cos, pairs);
  const Value sines = expand(c, sin, pairs);
  return c.generate(x.shape(), x.dtype(), [&](const Index& i) {
    const Index pair = replaced(i, last, i[last] / 2);
    const Expr odd = i[last] % 2;
    const Term partner = x.at(replaced(i, last, pair[last] * 2 + 1 - odd));
    return x.at(i) * cosines.at(pair) + partner * sines.at(pair) * Term::index(odd * 2 - 1);
  });
}

/// x is [batch, position, head, feature]; the tables are by position, and perhaps by head.
Value rotary(Call& c, Call::Name name) {
  const Value x = c.tensor(name);
  Call::require_rank(x, 4, 4);
  const auto table = [&](Call::Name which) {
    const Value t = c.tensor(which);
    return t.rank() == 2 ? reshape(t, inserted(t.shape(), 1, 1)) : t;
  };
  return rotate_pairs(c, x, table("freqs_cos"), table("freqs_sin"));
}

Value rotary_interleaved(Call& c) {
  const Value x = c.tensor("x");
  Call::require_rank(x, 3, 3);
  const Shape pairs = {x.size(1), x.size(2) / 2};
  const Value both = reshape(c.tensor("freqs_cis"), inserted(pairs, 2, 2));
  const auto part = [&](int which) { return read(select_view(both.shape(), 2, which), both); };
  return rotate_pairs(c, x, part(0), part(1));
}

/// Hugging Face's form pairs the two halves of the first features, and leaves the rest.
Value rotary_halves(Call& c, Call::Name name) {
  const Value x = c.tensor(name);
  const Value cos = c.tensor("freqs_cos");
  Call::require_rank(x, 4, 4);
  Call::require_rank(cos, 2, 2);
  const Value sin = expand(c, c.tensor("freqs_sin"), cos.shape());
  const Expr start = c.expr("start_pos", 0);
  const Expr& span = cos.size(1);
  c.require(both(less_equal(0, start), less_equal(start + x.size(1), cos.size(0))),
            "{} positions from {} on are not all among the {} of the table",
            {x.size(1), start, cos.size(0)});
  c.require(both(less_equal(span, x.size(3)), equal(span % 2, 0)),
            "it cannot rotate {} of {} features", {span, x.size(3)});
  return c.generate(x.shape(), x.dtype(), [&](const Index& i) {
    const Index entry = {i[1] + clamp(start, 0, cos.size(0)), i[3]};
    const Term partner = x.at(replaced(i, 3, (i[3] + span / 2) % span));
    const Term sign = Term::index(choose(less(i[3], span / 2), -1, 1));
    return guard(less(i[3], span), x.at(i) * cos.at(entry) + partner * sin.at(entry) * sign,
                 x.at(i));
  });
}

Number select_as_symint(Call& c) {
  const Value x = c.tensor("x");
  const int dim = c.dim("dim", x.rank());
  const int64_t given = c.integer("index");
  const Expr index = given < 0 ? x.size(dim) + given : given;
  c.require(within(index, x.size(dim)), "index {} is outside size {}", {index, x.size(dim)});
  if (const auto number = c.host_value(read(select_view(x.shape(), dim, index), x))) return *number;
  fail<UnsupportedError>("a position must come from an integer input of one element");
}

/// Caches, like queries, are [batch, position, head, feature].
Expr start_position(Call& c, const Value& cache, const Expr& length) {
  Call::require_rank(cache, 4, 4);
  const Expr start = c.expr("start_pos");
  c.require(both(less_equal(0, start), less_equal(start, cache.size(1) - length)),
            "{} positions from {} on do not fit a cache of {}", {length, start, cache.size(1)});
  return clamp(start, 0, cache.size(1));
}

void update_cache(Call& c, Call::Name cache_name, Call::Name value_name) {
  const Value cache = c.tensor(cache_name);
  const Value value = c.tensor(value_name);
  const Expr start = start_position(c, cache, value.size(1));
  c.update(cache_name, write(slice_view(cache.shape(), 1, start, value.size(1)), cache, value));
}

Value cached_attention(Call& c, Call::Name key_name, Call::Name value_name) {
  if (c.constant("drpout_p", 0) != 0) fail<UnsupportedError>("dropout draws random numbers");
  const Value query = c.tensor("query");
  Call::require_rank(query, 4, 4);
  const Expr& length = query.size(1);
  const Value keys = c.tensor(key_name);
  const Expr start = start_position(c, keys, length);
  // A mask covers the whole cache. Without one, only the positions so far are looked at.
  const bool masked = c.has("attn_mask");
  const Expr count = masked ? keys.size(1) : min(start + length, keys.size(1));
  const auto by_head = [](const Value& x) { return permute(x, {0, 2, 1, 3}); };
  const auto so_far = [&](const Value& cache) {
    Call::require_rank(cache, 4, 4);
    c.require(equal(cache.size(1), keys.size(1)), "the two caches differ in length");
    return by_head(read(slice_view(cache.shape(), 1, 0, count), cache)).as(query.dtype());
  };

  Operand mask = forwarded(c, "attn_mask");
  if (c.flag("is_causal", false)) {
    if (masked) fail<FormatError>("it cannot both have a mask and be causal");
    mask.value = c.generate({length, count}, DType::boolean, [&](const Index& i) {
      return Term::index(less_equal(i[1], start + i[0]), DType::boolean);
    });
  }
  return by_head(invoke(c, aten_attention,
                        {{"query", by_head(query)},
                         {"key", so_far(keys)},
                         {"value", so_far(c.tensor(value_name))},
                         {"enable_gqa", aten::Argument{true}},
                         mask,
                         forwarded(c, "scale")}));
}

}  // namespace

void add_executorch(Table& table) {
  table.add("et_vk.prepack", [](Call& c) { return c.tensor("x"); });
  table.add("et_vk.conv_with_clamp", conv_with_clamp);
  table.add("et_vk.rms_norm", vulkan_rms_norm);
  table.add("et_vk.grid_priors", grid_priors);
  table.add("et_vk.select_as_symint", select_as_symint);
  table.add("et_vk.apply_rotary_emb",
            [](Call& c) { return Values{rotary(c, "xq"), rotary(c, "xk")}; });
  table.add("et_vk.apply_rotary_emb_hf",
            [](Call& c) { return Values{rotary_halves(c, "xq"), rotary_halves(c, "xk")}; });
  table.add("et_vk.apply_rotary_emb_interleaved", rotary_interleaved);
  table.add("et_vk.sdpa", [](Call& c) {
    return invoke(c, aten_attention,
                  {{"query", c.tensor("q")},
                   {"key", c.tensor("k")},
                   {"value", c.tensor("v")},
                   forwarded(c, "attn_mask"),
                   forwarded(c, "scale")});
  });

  table.add("llama.update_cache", [](Call& c) {
    update_cache(c, "cache", "value");
    return c.full({1}, c.tensor("value").dtype(), 0);  // It has a result only as a formality.
  });
  table.add("llama.custom_sdpa", [](Call& c) { return cached_attention(c, "key", "value"); });
  table.add("llama.sdpa_with_kv_cache", [](Call& c) {
    c.ignore({"seq_len"});
    update_cache(c, "key_cache", "key");
    update_cache(c, "value_cache", "value");
    return cached_attention(c, "key_cache", "value_cache");
  });

  table.refuse(
      "et_vk.adamw_step et_vk.fused_ce et_vk.linear_dW et_vk.linear_q4gsw_backward "
      "et_vk.q4gsw_requant",
      "it is for training");
}

}  // namespace pumice::ops
