// The short-time Fourier transform and its inverse.

#include "ops/complex/algebra.hpp"
#include "ops/complex/dft.hpp"
#include "ops/elementwise/math.hpp"
#include "ops/lower/invoke.hpp"
#include "ops/movement/movement.hpp"

namespace pumice::ops {
namespace {

/// How a signal is cut into frames.
struct Framing {
  Expr n_fft;
  Expr hop;
  Expr window_length;
  /// Centred within `n_fft` elements.
  Complex window;
};

/// The elements of `x` from `start` on along its last dimension, with zeros beyond either end.
Value stretch_of(Call& c, const Value& x, const Expr& start, const Expr& length) {
  const int last = x.rank() - 1;
  return c.generate(replaced(x.shape(), last, length), x.dtype(), [&](const Index& i) {
    const Expr place = start + i.back();
    return guard(within(place, x.size(-1)), x.at(replaced(i, last, place)), 0.0);
  });
}

Framing framing_of(Call& c) {
  const Expr n_fft = c.expr("n_fft");
  const Expr hop = c.expr("hop_length", n_fft / 4);
  const Expr length = c.expr("win_length", n_fft);
  c.require(less(0, hop), "the hop cannot be {}", {hop});
  c.require(within(length - 1, n_fft), "a window of {} does not fit {} points", {length, n_fft});
  const Complex window =
      c.has("window") ? complex_operand(c, "window") : Complex{c.full({length}, DType::float32, 1)};
  Call::require_rank(window.real, 1, 1);
  c.require(equal(window.real.size(0), length), "the window has {} elements, and not {}",
            {window.real.size(0), length});
  return {n_fft, hop, length, each_part(window, [&](const Value& x) {
            return stretch_of(c, x, -((n_fft - length) / 2), n_fft);
          })};
}

/// Swaps frames and frequencies.
Value frames_swapped(const Value& x) {
  std::vector<int> order = sequence(0, x.rank());
  std::swap(order[x.rank() - 2], order.back());
  return permute(x, order);
}

Value padded_for_centring(Call& c, const Value& x, int64_t amount) {
  const Expr rows = x.rank() == 2 ? x.size(0) : 1;
  const Value padded = invoke(c, "aten.pad.default",
                              {{"self", reshape(x, {1, rows, x.size(-1)})},
                               {"pad", aten::Argument{aten::Argument::List(2, {amount})}},
                               {"mode", aten::Argument{c.text("pad_mode", "reflect")}}});
  return reshape(padded, replaced(x.shape(), x.rank() - 1, padded.size(-1)));
}

/// [..., time] as [..., frame, n_fft].
Value frames_of(Call& c, Value x, const Framing& f) {
  Call::require_rank(x, 1, 2);
  c.ignore({"pad_mode"});
  // Only the overload "center" pads by itself, and it does so by default.
  if (c.flag("center", c.node().op.ends_with(".center"))) {
    x = padded_for_centring(c, x, Call::fixed(f.n_fft, "n_fft") / 2);
  }
  c.require(less_equal(f.n_fft, x.size(-1)), "a signal of {} is shorter than n_fft, which is {}",
            {x.size(-1), f.n_fft});
  const bool aligns = c.flag("align_to_window", false);
  const Expr count = (x.size(-1) - (aligns ? f.window_length : f.n_fft)) / f.hop + 1;
  if (aligns) x = stretch_of(c, x, -((f.n_fft - f.window_length) / 2), x.size(-1) + f.n_fft);
  const int time = x.rank() - 1;
  return remap(
      c, x, inserted(replaced(x.shape(), time, f.n_fft), time, count),
      [&](const Index& i) { return replaced(erased(i, time), time, i[time] * f.hop + i.back()); });
}

Results stft(Call& c) {
  const Framing f = framing_of(c);
  const Complex signal = complex_operand(c, "self");
  const Complex frames =
      each_part(signal, [&](const Value& x) { return frames_of(c, x, f); }) * f.window;
  const int last = frames.real.rank() - 1;
  const bool onesided = c.flag("onesided", is_real(frames));
  if (onesided && !is_real(frames)) fail<FormatError>("a complex signal has two sides");
  Complex spectra = onesided ? real_dft(c, frames.real, last, Direction::forward)
                             : dft(c, frames, last, Direction::forward);
  if (c.flag("normalized", false)) {
    spectra = spectra * Complex{pow(Real::of(f.n_fft), Real::of(-0.5))};
  }
  spectra = each_part(spectra, frames_swapped);
  return c.flag("return_complex", true) ? Results(spectra) : Results(to_pairs(c, spectra));
}

/// Sums [..., frame, n_fft] into the `length` samples of the signal from `start` on.
Value overlap_add(Call& c, const Value& frames, const Framing& f, const Expr& start,
                  const Expr& length) {
  const int time = frames.rank() - 2;
  const auto contribution = [&](const Index& i, const Index& back) {
    const Expr frame = (start + i[time]) / f.hop - back[0];
    const Expr place = (start + i[time]) % f.hop + back[0] * f.hop;
    return guard(both(within(frame, frames.size(-2)), less(place, f.n_fft)),
                 frames.at(inserted(replaced(i, time, place), time, frame)), 0.0);
  };
  return c.reduce(Op::add, replaced(erased(frames.shape(), time), time, length), frames.dtype(),
                  {ceil_div(f.n_fft, f.hop)}, contribution);
}

/// [..., frequency, frame] to the frames in time, [..., frame, n_fft].
Complex inverse_frames(Call& c, const Framing& f, bool is_complex_signal) {
  const Complex given = complex_operand(c, "self");
  Call::require_rank(given.real, 2, 3);
  const Complex spectra = each_part(given, frames_swapped);
  const int last = spectra.real.rank() - 1;
  const Expr bins = spectra.real.size(-1);
  const bool onesided = c.has("onesided") ? c.flag("onesided")
                                          : Call::fixed(bins - f.n_fft, "the number of bins") != 0;
  c.require(equal(bins, onesided ? f.n_fft / 2 + 1 : f.n_fft),
            "{} frequencies do not fit an n_fft of {}", {bins, f.n_fft});
  if (onesided && is_complex_signal) fail<FormatError>("a complex signal has two sides");
  const Complex frames =
      is_complex_signal ? dft(c, spectra, last, Direction::inverse)
                        : Complex{hermitian_dft(c, spectra, last, f.n_fft, Direction::inverse)};
  const Real power = Real::of(c.flag("normalized", false) ? -0.5 : -1.0);
  return frames * Complex{pow(Real::of(f.n_fft), power)};
}

/// 1 / `envelope` where it counts, in calls that are an InputError if it is 0 anywhere there.
Complex checked_reciprocal(Call& c, const Complex& envelope, const Expr& covered) {
  constexpr double least_envelope = 1e-11;
  const Value is_gap = magnitude(envelope) < least_envelope;
  return each_part(Complex{1} / envelope, [&](const Value& x) {
    const Value safe =
        unless_fault(c, x, is_gap, "the windows do not overlap enough to cover the signal");
    return c.generate(x.shape(), x.dtype(),
                      [&](const Index& i) { return guard(less(i[0], covered), safe.at(i), 0.0); });
  });
}

Results istft(Call& c) {
  const Framing f = framing_of(c);
  const bool is_complex_signal = c.flag("return_complex", false);
  const Complex frames = inverse_frames(c, f, is_complex_signal) * f.window;
  const Expr count = frames.real.size(-2);
  c.require(less(0, count), "there is no frame");
  const Expr start = c.flag("center", true) ? f.n_fft / 2 : 0;
  const Expr covered = f.n_fft + f.hop * (count - 1) - start;
  const Expr length = c.expr("length", covered - start);
  const auto added = [&](const Value& x) { return overlap_add(c, x, f, start, length); };
  const Complex envelope = each_part(
      f.window * f.window, [&](const Value& x) { return added(expand(c, x, {count, f.n_fft})); });
  const Complex signal = each_part(frames, added) * checked_reciprocal(c, envelope, covered);
  return is_complex_signal ? Results(signal) : Results(signal.real);
}

}  // namespace

void add_stft(Table& table) {
  table.add_real_or_complex("aten.stft.default|center", stft);
  table.add_real_or_complex("aten.istft", istft);
}

}  // namespace pumice::ops
