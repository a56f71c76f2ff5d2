#include "ops/indexing/indices.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/movement/movement.hpp"
#include "ops/quantized/quantize.hpp"

// Layers with integer weights, most of them ExecuTorch's. A weight is dequantised by the formula
// that reads it, so it need never exist as floats. The exporter pads the last dimension of weights,
// scales and biases to a multiple of 4 or 8, and adds sums that only integer kernels need.
namespace pumice::ops {
namespace {

/// Which end of a byte holds the first of the integers packed into it.
enum class PackOrder { low_first, high_first };

/// The signed integers of a matrix whose bytes hold `8 / bits` each, offset by half their range.
Value unpack(Call& c, const Value& packed, int bits, PackOrder order) {
  Call::require_rank(packed, 2, 2);
  if (bits == 8) return packed;
  const int count = 8 / bits;
  return c.generate({packed.size(0), packed.size(1) * count}, DType::int32, [&](const Index& i) {
    const Expr place = order == PackOrder::low_first ? i[1] % count : count - 1 - i[1] % count;
    const Term byte = cast(packed.at({i[0], i[1] / count}), DType::int32);
    const Term shifted = apply(Op::shift_right, Terms{byte, Term::index(place * bits)});
    return apply(Op::bit_and, Terms{shifted, (1 << bits) - 1}) - (1 << (bits - 1));
  });
}

/// The start of each dimension, without the padding.
Value crop(Call& c, const Value& x, const Shape& shape) {
  const int rank = static_cast<int>(shape.size());
  Call::require_rank(x, rank, rank);
  for (int d = 0; d < rank; ++d) {
    c.require(less_equal(shape[d], x.size(d)), "a weight has size {}, but {} is needed",
              {x.size(d), shape[d]});
  }
  return remap(c, x, shape, [](const Index& i) { return i; });
}

/// Spreads `parameters` [rows, groups] over a matrix of `shape`, `size` columns to a group.
Value per_group(Call& c, const Value& parameters, const Shape& shape, const Expr& size) {
  c.require(less(0, size), "group size {} is not positive", {size});
  return remap(c, crop(c, parameters, {shape[0], ceil_div(shape[1], size)}), shape,
               [&](const Index& i) { return Index{i[0], i[1] / size}; });
}

Value scale_rows(Call& c, const Value& weight, Call::Name scales) {
  const Expr& rows = weight.size(0);
  return dequantize(weight, reshape(crop(c, c.tensor(scales), {rows}), {rows, 1}), 0);
}

std::optional<Value> bias(Call& c, const Expr& size) {
  return c.has("bias") ? std::optional(crop(c, c.tensor("bias"), {size})) : std::nullopt;
}

/// x times the transpose of `weight`, plus the argument "bias".
Value quantized_linear(Call& c, const Value& x, const Value& weight, DType dtype) {
  Call::require_rank(weight, 2, 2);
  const Expr& in_features = weight.size(1);
  c.require(less(in_features - 8, x.size(-1)), "the input has {} features, but the weight {}",
            {x.size(-1), in_features});
  const Value matrix = crop(c, weight, {weight.size(0), x.size(-1)});
  return linear(c, x.as(dtype), matrix.as(dtype), bias(c, weight.size(0)));
}

Value grouped_int4_linear(Call& c, const Value& x, DType dtype) {
  c.ignore({"weight_sums"});
  const Value all = unpack(c, c.tensor("weights"), 4, PackOrder::low_first);
  const Value by_group = c.tensor("weight_scales");
  Call::require_rank(by_group, 2, 2);
  const Expr size = c.expr("group_size");
  const Value integers = crop(c, all, {all.size(0), by_group.size(0) * size});
  const Value scales = per_group(c, transposed(by_group), integers.shape(), size);
  return quantized_linear(c, x, dequantize(integers, scales, 0), dtype);
}

Value dynamic_linear(Call& c) {
  const Value x = c.tensor("input");
  const Value scale = per_row(c.tensor("input_scales"), x);
  const Value zero = per_row(c.tensor("input_zp"), x);
  const Value fake_quantized = dequantize(quantize(x, scale, zero), scale, zero);
  return grouped_int4_linear(c, c.store(fake_quantized.as(x.dtype())), x.dtype());
}

/// The input of a statically quantised layer, as floats. Its parameters are the arguments
/// `prefix`_scale and `prefix`_zero_point.
Value static_input(Call& c, Call::Name name, const std::string& prefix = "input") {
  const Value x = c.tensor(name);
  const Value scale = c.tensor(prefix + "_scale");
  const Value zero = c.tensor(prefix + "_zero_point");
  return dequantize(is_float(x.dtype()) ? quantize(x, scale, zero) : x, scale, zero);
}

Value static_output(Call& c, const Value& x) {
  const std::string activation = c.text("activation", "none");
  if (activation != "none" && activation != "relu") {
    fail<UnsupportedError>("the activation '{}' is not supported", activation);
  }
  return quantize(activation == "relu" ? maximum(x, 0) : x, c.tensor("output_scale"),
                  c.tensor("output_zero_point"));
}

Value static_linear(Call& c, DType dtype) {
  c.ignore({"weight_sums"});
  return quantized_linear(c, static_input(c, "x"),
                          scale_rows(c, c.tensor("weights"), "weight_scales"), dtype);
}

enum class ConvolutionKind { plain, depthwise, transposed };

/// The file's weights are [out, height * width * in], or [height, width, out] if depthwise.
/// The result is [out, in, height, width], with `in` counting one group's channels.
Value convolution_weight(Call& c, ConvolutionKind kind, const Expr& channels, const Expr& groups) {
  const Shape kernel = c.exprs("kernel_size");
  require_count("kernel_size", kernel.size(), 2);
  const Expr area = kernel[0] * kernel[1];
  Value rows = c.tensor("weights");
  Expr in_channels = 1;
  if (kind == ConvolutionKind::depthwise) {
    rows = permute(reshape(crop(c, rows, {kernel[0], kernel[1], groups}), {area, groups}), {1, 0});
  } else {
    in_channels = channels / groups;
    rows = crop(c, rows, {rows.size(0), area * in_channels});
  }
  const Value weight = scale_rows(c, rows, "weight_scales");
  return permute(reshape(weight, {rows.size(0), kernel[0], kernel[1], in_channels}), {0, 3, 1, 2});
}

Value static_convolution(Call& c, ConvolutionKind kind) {
  c.ignore({"weight_sums"});
  const Value x = static_input(c, "x");
  const Expr groups = c.integer("groups");
  c.require(less(0, groups), "{} groups", {groups});
  Value weight = convolution_weight(c, kind, Call::fixed(x.size(-3), "the channel count"), groups);
  const Shape s = weight.shape();
  const bool transposed = kind == ConvolutionKind::transposed;
  if (transposed) {
    weight = permute(reshape(weight, {groups, s[0] / groups, s[1], s[2], s[3]}), {0, 2, 1, 3, 4});
    weight = reshape(weight, {groups * s[1], s[0] / groups, s[2], s[3]});
  }
  return static_output(c, convolve(c, x, weight, bias(c, s[0]), transposed));
}

Value static_pixel_shuffle(Call& c) {
  const Value x = static_input(c, "input");
  const Expr factor = c.integer("upscale_factor");
  c.require(less(0, factor), "the factor {} is not positive", {factor});
  const Expr count = numel({x.shape().begin(), x.shape().end() - std::min(x.rank(), 2)});
  const Expr height = x.size(-2);
  const Expr width = x.size(-1);
  Shape shape = x.shape();
  shape[x.rank() - 1] = width * factor;
  shape[x.rank() - 2] = height * factor;
  shape[Call::wrap_dim(-3, x.rank())] = x.size(-3) / (factor * factor);
  const Value blocks = reshape(x, {count / (factor * factor), factor, factor, height, width});
  return quantize(reshape(permute(blocks, {0, 3, 1, 4, 2}), shape),
                  1 / c.constant("output_inv_scale"), c.tensor("output_zero_point"));
}

/// Parameters are [rows] or [rows, groups].
Value embedding(Call& c, const Value& integers, DType dtype) {
  c.ignore({"weight_quant_min", "weight_quant_max", "group_size"});
  const auto spread = [&](Call::Name name) -> Value {
    if (!c.has(name)) return 0;
    Value parameters = c.tensor(name);
    if (parameters.rank() == 1) parameters = reshape(parameters, {parameters.size(0), 1});
    return per_group(c, parameters, integers.shape(), integers.size(1) / parameters.size(1));
  };
  const Value table = dequantize(integers, spread("weight_scales"), spread("weight_zero_points"));
  const Value ids = c.tensor("indices");
  require_indices(ids);
  const int fault = c.fault("an id is outside the table");
  const Expr& rows = table.size(0);
  c.require(less(0, rows), "the table is empty");
  return c.generate(inserted(ids.shape(), ids.rank(), table.size(1)), dtype, [&](const Index& i) {
    return table.at(
        {checked_position(ids.at(erased(i, ids.rank())), rows, fault, false), i.back()});
  });
}

void add_embedding(Table& table, std::string_view names, int bits, PackOrder order) {
  table.add(names, [=](Call& c) {
    return embedding(c, unpack(c, c.tensor("weight"), bits, order),
                     c.dtype("dtype", c.tensor("weight_scales").dtype()));
  });
}

}  // namespace

void add_quantized_layers(Table& table) {
  table.add("aten._weight_int8pack_mm", [](Call& c) {
    const Value x = c.tensor("self");
    return quantized_linear(c, x, scale_rows(c, c.tensor("mat2"), "scales"), x.dtype());
  });
  table.add("et_vk.linear_qcs4w", [](Call& c) {
    const Value x = c.tensor("self");
    const Value integers = unpack(c, c.tensor("weight"), 4, PackOrder::high_first);
    return quantized_linear(c, x, scale_rows(c, integers, "scales"), x.dtype());
  });
  table.add("et_vk.linear_q4gsw", [](Call& c) {
    const Value x = c.tensor("self");
    return grouped_int4_linear(c, x, x.dtype());
  });
  table.add("et_vk.linear_dq8ca_q4gsw", dynamic_linear);
  table.add("et_vk.linear_q8ta_q8csw",
            [](Call& c) { return static_linear(c, c.tensor("weight_scales").dtype()); });
  table.add("et_vk.q8ta_linear et_vk.q8ta_linear_gemv",
            [](Call& c) { return static_output(c, static_linear(c, DType::float32)); });

  table.add("et_vk.q8ta_conv2d et_vk.q8ta_conv2d_pw",
            [](Call& c) { return static_convolution(c, ConvolutionKind::plain); });
  table.add("et_vk.q8ta_conv2d_dw",
            [](Call& c) { return static_convolution(c, ConvolutionKind::depthwise); });
  table.add("et_vk.q8ta_conv2d_transposed",
            [](Call& c) { return static_convolution(c, ConvolutionKind::transposed); });
  table.add("et_vk.q8ta_add", [](Call& c) {
    return static_output(c, static_input(c, "input_a", "input_a") +
                                c.tensor("alpha") * static_input(c, "input_b", "input_b"));
  });
  table.add("et_vk.q8ta_relu",
            [](Call& c) { return static_output(c, maximum(static_input(c, "input"), 0)); });
  table.add("et_vk.q8ta_pixel_shuffle", static_pixel_shuffle);

  add_embedding(table, "quantized_decomposed.embedding_byte.default|dtype", 8,
                PackOrder::low_first);
  add_embedding(table, "quantized_decomposed.embedding_4bit.default|dtype", 4,
                PackOrder::high_first);
  add_embedding(table, "quantized_decomposed.embedding_2bit.default|dtype", 2,
                PackOrder::low_first);
  table.add("et_vk.embedding_q4gsw", [](Call& c) {
    const PackOrder order =
        c.flag("is_linear_weight", false) ? PackOrder::low_first : PackOrder::high_first;
    return embedding(c, unpack(c, c.tensor("weight"), 4, order), c.tensor("weight_scales").dtype());
  });
}

}  // namespace pumice::ops
