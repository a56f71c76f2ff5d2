#include "ops/quantized/quantize.hpp"

#include <algorithm>
#include <limits>

#include "ops/movement/movement.hpp"

// Conversion to and from quantised integers, as PyTorch's quantized_decomposed and torchao do it.
namespace pumice::ops {
namespace {

constexpr double float_epsilon = std::numeric_limits<float>::epsilon();

Value to_float(const Value& x) { return x.as(DType::float32); }
Value rounded(const Value& x) { return apply(Op::round, {x}); }

/// The arguments "quant_min" and "quant_max", which default to the whole of `dtype`.
Range quant_range(Call& c, DType dtype) {
  if (!is_integer(dtype)) fail<UnsupportedError>("it quantises to {}", name_of(dtype));
  const int64_t half = int64_t{1} << (8 * std::min<size_t>(size_of(dtype), 4) - 1);
  const int64_t low = dtype == DType::uint8 ? 0 : -half;
  return {c.integer("quant_min", low), c.integer("quant_max", low + 2 * half - 1)};
}

Value quantize_to(Call& c, const Value& scale, const Value& zero, Call::Name dtype_name) {
  const DType dtype = c.dtype(dtype_name);
  return quantize(c.tensor("input"), scale, zero, quant_range(c, dtype), dtype);
}

Value dequantize_to(Call& c, const Value& scale, const Value& zero, Call::Name dtype_name) {
  c.ignore({"quant_min", "quant_max", "dtype", "input_dtype"});
  return dequantize(c.tensor("input"), scale, zero).to(c.dtype(dtype_name, DType::float32));
}

Value per_tensor(Call& c, Call::Name name) { return reshape(c.tensor(name), {}); }

Value per_channel(Call& c, Call::Name name) {
  const Value x = c.tensor("input");
  Call::require_rank(x, 1, x.rank());
  const int axis = c.dim("axis", x.rank());
  if (!c.has(name)) return 0;
  return reshape(c.tensor(name), replaced(Shape(x.rank(), 1), axis, x.size(axis)));
}

/// How many blocks there are along each dimension.
Shape block_counts(Call& c, const Value& x, const Shape& block) {
  require_count("block_size", block.size(), x.rank());
  Shape counts;
  for (int d = 0; d < x.rank(); ++d) {
    if (block[d] == x.size(d)) {
      counts.emplace_back(1);
      continue;
    }
    c.require(less(0, block[d]), "block size {} is not positive", {block[d]});
    c.require(equal(x.size(d) % block[d], 0), "size {} is no multiple of the block size {}",
              {x.size(d), block[d]});
    counts.push_back(x.size(d) / block[d]);
  }
  return counts;
}

Value per_block(Call& c, Call::Name name, const Shape& block) {
  if (!c.has(name)) return 0;
  const Value x = c.tensor("input");
  const Shape counts = block_counts(c, x, block);
  return remap(c, reshape(c.tensor(name), counts), x.shape(), [&](Index i) {
    for (size_t d = 0; d < i.size(); ++d) i[d] = counts[d] == 1 ? 0 : i[d] / block[d];
    return i;
  });
}

/// The least and the greatest element of each block, widened to include zero.
std::pair<Value, Value> block_extremes(Call& c, const Value& x, const Shape& block) {
  const Shape counts = block_counts(c, x, block);
  const auto element = [&](Index i, const Index& k) {
    for (size_t d = 0; d < i.size(); ++d) i[d] = i[d] * block[d] + k[d];
    return x.at(i);
  };
  return {minimum(c.reduce(Op::minimum, counts, DType::float32, block, element), 0),
          maximum(c.reduce(Op::maximum, counts, DType::float32, block, element), 0)};
}

Shape row_block(const Value& x, const Expr& length) {
  Call::require_rank(x, 1, x.rank());
  return replaced(Shape(x.rank(), 1), x.rank() - 1, length);
}

double width_of(Range range) { return static_cast<double>(range.max) - range.min; }

/// The scale and zero point that map [low, high] onto `range`.
std::pair<Value, Value> asymmetric(const Value& low, const Value& high, Range range, double eps) {
  const Value scale = maximum((high - low) / width_of(range), eps);
  return {scale, clamp(range.min - rounded(low / scale), range.min, range.max)};
}

Results choose_affine(Call& c) {
  const Value x = c.tensor("input");
  const Shape block = c.exprs("block_size");
  const Range range = quant_range(c, c.dtype("target_dtype", DType::int8));
  const std::string mapping = c.text("mapping_type");
  const double eps = c.constant("eps", std::numeric_limits<float>::min());
  const auto [low, high] = block_extremes(c, x, block);

  auto [scale, zero] = asymmetric(low, high, range, eps);
  const bool symmetric = mapping != "ASYMMETRIC";
  if (mapping == "SYMMETRIC") {
    scale = maximum(maximum(-low, high) / (width_of(range) / 2), eps);
  } else if (mapping == "SYMMETRIC_NO_CLIPPING_ERR") {
    scale = maximum(maximum(low / range.min, high / range.max), eps);
  } else if (symmetric) {
    fail<UnsupportedError>("the mapping {} is not supported", mapping);
  }
  if (symmetric) zero = c.full(low.shape(), DType::int32, (range.max + range.min + 1) / 2);

  Shape shape;
  const bool keep = c.flag("keepdim", false);
  for (int d = 0; d < x.rank(); ++d) {
    if (keep || block[d] == 1 || low.size(d) != 1) shape.push_back(low.size(d));
  }
  return Values{
      reshape(scale, shape).to(c.dtype("scale_dtype", x.dtype())),
      reshape(zero, shape).to(c.dtype("zero_point_dtype", symmetric ? x.dtype() : DType::int32))};
}

Results choose_per_tensor(Call& c) {
  const Value x = c.tensor("input");
  c.ignore({"dtype"});
  const auto [low, high] = block_extremes(c, x, x.shape());
  const auto [scale, zero] =
      asymmetric(low, high, quant_range(c, DType::int8), c.constant("eps", float_epsilon));
  return Values{reshape(scale, {1}).to(DType::float64), reshape(zero, {1}).to(DType::int64)};
}

Results choose_per_token(Call& c) {
  const Value x = c.tensor("input");
  c.ignore({"dtype"});
  const auto [low, high] = block_extremes(c, x, row_block(x, x.size(-1)));
  const Value scale = maximum((high - low) / 255, float_epsilon);
  const Value below = low / scale;
  const Value above = high / scale;
  const Value zero = where((below - 128) + (above + 127) > 0, -128 - below, 127 - above);
  return Values{scale.to(DType::float64), rounded(clamp(zero, -128, 127)).to(DType::int64)};
}

/// Unlike the others, it rounds after adding the zero point.
Results quantize_per_token(Call& c) {
  const Value x = c.tensor("input");
  const DType dtype = c.dtype("dtype");
  const Range range = quant_range(c, dtype);
  const Value scale = to_float(per_row(c.tensor("scales"), x));
  const Value shifted = to_float(x) * (1 / scale) + to_float(per_row(c.tensor("zero_points"), x));
  return clamp(rounded(shifted), range.min, range.max).to(dtype);
}

}  // namespace

Value quantize(const Value& x, const Value& scale, const Value& zero, Range range, DType dtype) {
  return clamp(rounded(to_float(x) * (1 / to_float(scale))) + to_float(zero), range.min, range.max)
      .to(dtype);
}

Value dequantize(const Value& x, const Value& scale, const Value& zero) {
  return (to_float(x) - to_float(zero)) * to_float(scale);
}

Value per_row(const Value& parameter, const Value& x) {
  Call::require_rank(x, 1, x.rank());
  return reshape(parameter, replaced(x.shape(), x.rank() - 1, 1));
}

void add_quantize(Table& table) {
  table.add("quantized_decomposed.quantize_per_tensor.default|tensor|tensor2", [](Call& c) {
    return quantize_to(c, per_tensor(c, "scale"), per_tensor(c, "zero_point"), "dtype");
  });
  table.add("quantized_decomposed.dequantize_per_tensor.default|tensor|tensor2", [](Call& c) {
    return dequantize_to(c, per_tensor(c, "scale"), per_tensor(c, "zero_point"), "out_dtype");
  });
  table.add("quantized_decomposed.quantize_per_channel", [](Call& c) {
    return quantize_to(c, per_channel(c, "scales"), per_channel(c, "zero_points"), "dtype");
  });
  table.add("quantized_decomposed.dequantize_per_channel", [](Call& c) {
    return dequantize_to(c, per_channel(c, "scales"), per_channel(c, "zero_points"), "out_dtype");
  });
  table.add("quantized_decomposed.quantize_per_token", quantize_per_token);
  table.add("quantized_decomposed.dequantize_per_token", [](Call& c) {
    const Value x = c.tensor("input");
    return dequantize_to(c, per_row(c.tensor("scales"), x), per_row(c.tensor("zero_points"), x),
                         "output_dtype");
  });
  table.add("torchao.quantize_affine", [](Call& c) {
    const Shape block = c.exprs("block_size");
    return quantize_to(c, per_block(c, "scale", block), per_block(c, "zero_point", block),
                       "output_dtype");
  });
  table.add("torchao.dequantize_affine", [](Call& c) {
    const Shape block = c.exprs("block_size");
    return dequantize_to(c, per_block(c, "scale", block), per_block(c, "zero_point", block),
                         "output_dtype");
  });
  table.add("quantized_decomposed.choose_qparams.tensor", choose_per_tensor);
  table.add("quantized_decomposed.choose_qparams_per_token_asymmetric", choose_per_token);
  table.add("torchao.choose_qparams_affine", choose_affine);
}

}  // namespace pumice::ops
