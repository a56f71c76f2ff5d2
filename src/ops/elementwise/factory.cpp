#include "ops/elementwise/math.hpp"
#include "ops/lower/allocation.hpp"

// Tensors made from nothing, and conversions.
namespace pumice::ops {
namespace {

/// The functions `NAME`, `NAME_like` and `new_NAME`. Without a `fill`, it is an argument.
Operator filled(std::optional<double> fill) {
  return [fill](Call& c) {
    c.ignore({"stride", "physical_layout"});
    const Value value = fill ? Value(*fill) : c.tensor("fill_value");
    const Value model = c.tensor("self", value);
    const DType dtype = c.dtype("dtype", model.dtype());
    return c.full(c.exprs("size", model.shape()), dtype, value);
  };
}

/// 0, 1, 2, ...
Value iota(Call& c, const Expr& size, DType dtype) {
  return c.generate({size}, dtype, [](const Index& i) { return Term::index(i[0]); });
}

Value integer_range(Call& c, const Expr& start, const Expr& end, int64_t step, DType dtype) {
  if (step == 0 || step == std::numeric_limits<int64_t>::min()) {
    fail<FormatError>("the step cannot be {}", step);
  }
  const Expr span = step > 0 ? end - start : start - end;
  c.require(less_equal(0, span), "a range from {} never reaches {}", {start, end});
  const Expr size = ceil_div(span, std::abs(step));
  // As an index expression it can simplify further, but shaders keep those in 32 bits.
  constexpr int64_t small = 1 << 30;
  const auto is_small = [](const Expr& e) { return proven(within(e + small, 2 * small)); };
  if (is_small(start) && is_small(step) && (is_small(end) || std::abs(step) == 1)) {
    const auto element = [&](const Index& i) { return Term::index(start + i[0] * step); };
    return c.generate({size}, DType::int64, element).to(dtype);
  }
  return (iota(c, size, DType::int64) * step + start).to(dtype);
}

Value arange(Call& c) {
  const auto number = [&](Call::Name name, int fallback) {
    return c.has(name) ? c.number(name) : Number::integer(fallback);
  };
  const Number start = number("start", 0);
  const Number end = c.number("end");
  const Number step = number("step", 1);
  const DType natural = is_float(result_type({start, end, step})) ? DType::float32 : DType::int64;
  const DType dtype = c.dtype("dtype", natural);
  if (natural == DType::int64 && step.bits.constant()) {
    return integer_range(c, start.bits, end.bits, *step.bits.constant(), dtype);
  }
  if (natural != DType::int64 && !is_float(dtype)) {
    fail<UnsupportedError>("a range of integers needs integer bounds");
  }
  if (step.as_real().constant() == 0.0) fail<FormatError>("the step cannot be 0");
  const Expr size = ceil((end.as_real() - start.as_real()) / step.as_real());
  return (iota(c, size, natural) * step + start).to(dtype);
}

/// Counts from the nearer end, so that both ends are exact.
Value evenly_spaced(Call& c) {
  if (!is_float(c.dtype("dtype", DType::float32))) {
    fail<UnsupportedError>("its integers would depend on float64 rounding");
  }
  const Value start = c.tensor("start").as(DType::float32);
  const Value end = c.tensor("end").as(DType::float32);
  const Expr steps = c.expr("steps");
  const Value step = (end - start) / max(steps - 1, 1);
  const Value i = iota(c, steps, DType::float32);
  return where(i < max(steps / 2, 1), start + step * i, end - step * ((steps - 1) - i));
}

Value eye(Call& c) {
  const Expr rows = c.expr("n");
  return c.generate({rows, c.expr("m", rows)}, c.dtype("dtype", DType::float32),
                    [](const Index& i) { return Term::index(equal(i[0], i[1]), DType::boolean); });
}

/// `profile` takes the position within the window, from 0 to 1.
Operator window(Value (*profile)(Call&, const Value&)) {
  return [profile](Call& c) {
    const Expr length = c.expr("window_length");
    const Expr period = max(c.flag("periodic", true) ? length : length - 1, 1);
    const Value values = profile(c, iota(c, length, DType::float32) / period);
    return where(Number::boolean(equal(length, 1)), 1, values).to(c.dtype("dtype", DType::float32));
  };
}

/// `to` returns its argument itself where it has nothing to do.
Results convert(Call& c) {
  const Value x = c.tensor("self");
  const DType dtype = c.dtype("dtype", c.tensor("other", x).dtype());
  const bool copies = c.flag("copy", false) || dtype != x.dtype() || changes_device_or_format(c);
  return copies ? Results(x.to(dtype)) : identity_view(x.shape());
}

Operator overwrite(Call::Name source) {
  return [source](Call& c) {
    const Value x = c.tensor("self");
    return c.full(x.shape(), x.dtype(), source.empty() ? Value(0) : c.tensor(source));
  };
}

void add_sequences(Table& table) {
  table.add("aten.arange.default|start|start_step", arange);
  table.add("aten.linspace.default|Tensor_Tensor|Tensor_Scalar|Scalar_Tensor",
            [](Call& c) { return evenly_spaced(c).to(c.dtype("dtype", DType::float32)); });
  table.add("aten.logspace.default|Tensor_Tensor|Tensor_Scalar|Scalar_Tensor", [](Call& c) {
    return pow(c.tensor("base", 10.0), evenly_spaced(c)).to(c.dtype("dtype", DType::float32));
  });
  table.add("aten.eye.default|m", eye);
  table.add("aten.hann_window.default|periodic",
            window([](Call&, const Value& t) { return 0.5 - 0.5 * cos(2 * pi * t); }));
  table.add("aten.hamming_window.default|periodic|periodic_alpha|periodic_alpha_beta",
            window([](Call& c, const Value& t) {
              return c.tensor("alpha", 0.54) - c.tensor("beta", 0.46) * cos(2 * pi * t);
            }));
  table.add("aten.blackman_window.default|periodic", window([](Call&, const Value& t) {
              return 0.42 - 0.5 * cos(2 * pi * t) + 0.08 * cos(4 * pi * t);
            }));
  table.add("aten.bartlett_window.default|periodic",
            window([](Call&, const Value& t) { return 1 - abs(2 * t - 1); }));
}

}  // namespace

void add_factory(Table& table) {
  add_sequences(table);
  table.add("aten.zeros aten.zeros_like aten.new_zeros aten._efficientzerotensor", filled(0));
  table.add(
      "aten.empty.memory_format aten.empty_like aten.empty_strided aten.empty_permuted "
      "aten.new_empty aten.new_empty_strided",
      filled(0));
  table.add("aten.ones aten.ones_like aten.new_ones", filled(1));
  table.add("aten.full aten.full_like aten.new_full", filled(std::nullopt));
  table.add("aten.scalar_tensor",
            [](Call& c) { return c.full({}, c.dtype("dtype", DType::float32), c.tensor("s")); });

  table.add("aten.fill.Scalar|Tensor", overwrite("value"));
  table.add("aten.zero", overwrite(""));
  table.add("aten.copy", overwrite("src"));

  table.add_view("aten.to.dtype|dtype_layout|device|other aten.type_as", convert);
  table.add_view("aten.lift_fresh aten.positive aten.conj aten._conj aten.real",
                 [](Call& c) { return identity_view(c.tensor("self").shape()); });
  table.add("aten._to_copy", [](Call& c) {
    const Value x = c.tensor("self");
    return x.to(c.dtype("dtype", x.dtype()));
  });
}

}  // namespace pumice::ops
