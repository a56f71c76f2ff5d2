#include <algorithm>

#include "ops/linalg/matmul.hpp"
#include "ops/movement/movement.hpp"
#include "ops/nn/window.hpp"

// Convolution is a matmul with an implicit im2col. M runs over the output pixels, N over the output
// channels, and K over the kernel's taps and the input channels. The matrix of patches is a formula
// that reads the input, and is never stored.
//
// A transposed convolution of stride s is the convolution of an input with s - 1 zeros between its
// elements. To leave those out, its outputs are split by phase, their position modulo s. Each phase
// is a plain convolution with every s-th tap.
namespace pumice::ops {
namespace {

/// With fewer output channels to a group, a matmul's tiles would be mostly empty along N. Such
/// convolutions, the depthwise ones among them, are reductions.
constexpr int least_matmul_channels = 8;

/// How the kernel slides along one spatial dimension.
struct ConvolutionAxis {
  Expr input;
  Expr output;
  Expr kernel;
  Expr stride;
  Expr dilation;
  /// How many zeros come before the first element.
  Expr padding;
  /// Whether either end has any.
  bool padded = false;
  /// The stride, if the outputs are split by phase.
  int64_t phases = 1;

  Expr taps() const { return ceil_div(kernel, phases); }
  /// The kernel's tap that a phase takes in this step. It goes backwards, so that the input goes
  /// forwards.
  Expr tap_of(const Expr& phase, const Expr& step) const {
    return phases == 1 ? step : (phase + padding) % phases + phases * (taps() - 1 - step);
  }
};

class Convolution {
 public:
  Convolution(Call& c, const Value& x, const Value& weight, std::optional<Value> bias,
              bool transposed)
      : call_(c),
        x_(x),
        weight_(weight),
        bias_(std::move(bias)),
        transposed_(transposed),
        groups_(c.integer("groups", 1)) {
    if (groups_ < 1 || groups_ > INT32_MAX) fail<FormatError>("there cannot be {} groups", groups_);
    c.require(equal(weight.size(0) % groups_, 0), "{} filters do not make {} groups",
              {weight.size(0), groups_});
    in_channels_ = transposed ? weight.size(0) / groups_ : weight.size(1);
    out_channels_ = transposed ? weight.size(1) : weight.size(0) / groups_;
    c.require(equal(x.size(1), in_channels_ * groups_),
              "the input has {} channels, but the weight takes {}",
              {x.size(1), in_channels_ * groups_});
    if (bias_) bias_ = reshape(*bias_, {out_channels_ * groups_});
    read_axes();
  }

  Value run() const {
    Shape spatial;
    Shape inner;
    for (const ConvolutionAxis& axis : axes_) {
      spatial.push_back(axis.output);
      inner.push_back(axis.taps());
    }
    inner.push_back(in_channels_);
    const Shape shape = joined({x_.size(0), out_channels_ * groups_}, spatial);
    const auto input = std::bind_front(&Convolution::im2col_at, this);
    const auto weight = std::bind_front(&Convolution::weight_at, this);
    const auto body = std::bind_front(&Convolution::add_bias, this);
    if (!is_matmul()) {
      const auto product = [&](const Index& i, const Index& k) {
        return input(i, k) * weight(i, k);
      };
      return call_.reduce(Op::add, shape, x_.dtype(), inner, product, body);
    }
    OutputPosition sizes{x_.size(0), groups_, out_channels_};
    for (const ConvolutionAxis& axis : axes_) {
      sizes.spatial.push_back(ceil_div(axis.output, axis.phases));
      sizes.phase.emplace_back(axis.phases);
    }
    const Value result = call_.matmul(index_of(sizes), x_.dtype(), inner, input, weight, body);
    if (groups_ == 1 && !has_phases()) return result;
    return remap(call_, result, shape,
                 [&](const Index& i) { return index_of(position_in_output(i)); });
  }

 private:
  struct OutputPosition {
    Expr image;
    Expr group;
    Expr channel_in_group;
    /// Within the phase.
    Index spatial;
    Index phase;
  };

  bool is_matmul() const {
    return groups_ == 1 || proven(less_equal(least_matmul_channels, out_channels_));
  }

  bool has_phases() const {
    return std::ranges::any_of(axes_, [](const ConvolutionAxis& axis) { return axis.phases > 1; });
  }

  /// Of an index [image, channel, spatial...].
  OutputPosition position_in_output(const Index& i) const {
    OutputPosition out{i[0], i[1] / out_channels_, i[1] % out_channels_};
    if (groups_ == 1) out = {i[0], 0, i[1]};
    for (size_t d = 0; d < axes_.size(); ++d) {
      out.spatial.push_back(i[d + 2] / axes_[d].phases);
      out.phase.push_back(i[d + 2] % axes_[d].phases);
    }
    return out;
  }

  /// The matmul's index, which is [image, group, channel, spatial...], or with phases [image,
  /// group, (spatial, phase)..., channel]. A single group has no dimension.
  Index index_of(const OutputPosition& out) const {
    Index index = groups_ == 1 ? Index{out.image} : Index{out.image, out.group};
    if (!has_phases()) return joined(joined(index, {out.channel_in_group}), out.spatial);
    for (size_t d = 0; d < axes_.size(); ++d) index = joined(index, {out.spatial[d], out.phase[d]});
    return joined(index, {out.channel_in_group});
  }

  /// Of an index of the node.
  OutputPosition position(const Index& i) const {
    if (!is_matmul()) return position_in_output(i);
    const size_t first = groups_ == 1 ? 1 : 2;
    const Expr group = groups_ == 1 ? 0 : i[1];
    if (!has_phases()) return {i[0], group, i[first], part_of(i, first + 1), Index(axes_.size())};
    OutputPosition out{i[0], group, i.back()};
    for (size_t d = 0; d < axes_.size(); ++d) {
      out.spatial.push_back(i[first + 2 * d]);
      out.phase.push_back(i[first + 2 * d + 1]);
    }
    return out;
  }

  Expr channel_of(const OutputPosition& out) const {
    return out.group * out_channels_ + out.channel_in_group;
  }

  /// False for the steps by which a phase falls short of the others.
  Expr is_tap(const OutputPosition& out, const Index& k) const {
    Expr inside = 1;
    for (size_t d = 0; d < axes_.size(); ++d) {
      const ConvolutionAxis& s = axes_[d];
      if (s.kernel % s.phases == 0) continue;
      inside = both(inside, less(s.tap_of(out.phase[d], k[d]), s.kernel));
    }
    return inside;
  }

  void read_axes() {
    const int count = weight_.rank() - 2;
    const bool named = call_.node().op.find(".padding") != std::string::npos;
    const std::string mode = named ? call_.text("padding", "valid") : "valid";
    if (mode != "valid" && mode != "same") fail<FormatError>("there is no padding '{}'", mode);
    const Shape stride = per_dimension(call_, "stride", count, 1, {1});
    const Shape dilation = per_dimension(call_, "dilation", count, 1, {1});
    const Shape padding = named ? Shape(count) : per_dimension(call_, "padding", count, 0, {0});
    call_.ignore({"output_padding"});
    const Shape extra =
        transposed_ ? per_dimension(call_, "output_padding", count, 0, {0}) : Shape(count);
    for (int d = 0; d < count; ++d) {
      const Expr& size = x_.size(d + 2);
      const Expr reach = dilation[d] * (weight_.size(d + 2) - 1);
      const Expr total = mode == "same" ? reach : 2 * padding[d];
      const Expr output = transposed_ ? (size - 1) * stride[d] - total + reach + extra[d] + 1
                                      : (size + total - reach - 1) / stride[d] + 1;
      call_.require(less(0, output), "size {} is too small for a kernel that spans {}",
                    {size, reach + 1});
      axes_.push_back(
          {size, output, weight_.size(d + 2), stride[d], dilation[d], total / 2, total != 0});
      if (transposed_ && is_matmul() && dilation[d] == 1 && stride[d].constant()) {
        axes_.back().phases = stride[d].offset();
      }
    }
  }

  Term im2col_at(const Index& i, const Index& k) const {
    const OutputPosition out = position(i);
    Index index = {i[0], out.group * in_channels_ + k.back()};
    Expr inside = is_tap(out, k);
    for (size_t d = 0; d < axes_.size(); ++d) {
      const ConvolutionAxis& s = axes_[d];
      if (s.phases > 1) {
        const Expr last = out.spatial[d] + (out.phase[d] + s.padding) / s.phases;
        index.push_back(last - (s.taps() - 1) + k[d]);
      } else if (transposed_) {
        // The position in the input with `stride - 1` zeros between its elements. A shader cannot
        // divide a negative index, so whole strides are added first and taken off after.
        const Expr lift = ceil_div(s.dilation * (s.kernel - 1), s.stride);
        const Expr upsampled = out.spatial[d] + s.padding - k[d] * s.dilation + lift * s.stride;
        inside = both(inside, equal(upsampled % s.stride, 0));
        index.push_back(upsampled / s.stride - lift);
      } else {
        index.push_back(out.spatial[d] * s.stride + k[d] * s.dilation - s.padding);
        // An unpadded window stays inside, though with dynamic sizes the simplifier cannot prove
        // it.
        if (!s.padded) continue;
      }
      inside = both(inside, within(index.back(), s.input));
    }
    return guard(inside, x_.at(index), cast(Term(0), x_.term().type()));
  }

  Term weight_at(const Index& i, const Index& k) const {
    const OutputPosition out = position(i);
    Index index = transposed_ ? Index{out.group * in_channels_ + k.back(), out.channel_in_group}
                              : Index{channel_of(out), k.back()};
    for (size_t d = 0; d < axes_.size(); ++d) index.push_back(axes_[d].tap_of(out.phase[d], k[d]));
    return guard(is_tap(out, k), weight_.at(index), cast(Term(0), weight_.term().type()));
  }

  Term add_bias(const Term& sum, const Index& i) const {
    return bias_ ? sum + bias_->at({channel_of(position(i))}) : sum;
  }

  Call& call_;
  Value x_;
  Value weight_;
  std::optional<Value> bias_;
  bool transposed_;
  int64_t groups_;
  /// Channels per group.
  Expr in_channels_;
  Expr out_channels_;
  std::vector<ConvolutionAxis> axes_;
};

Operator convolution(bool transposed) {
  return [transposed](Call& c) {
    return convolve(c, c.tensor("input"), c.tensor("weight"), c.optional_tensor("bias"),
                    c.flag("transposed", transposed));
  };
}

}  // namespace

Value convolve(Call& call, const Value& x, const Value& weight, const std::optional<Value>& bias,
               bool transposed) {
  Call::require_rank(weight, 3, 5);
  Call::require_rank(x, weight.rank() - 1, weight.rank());
  const bool batched = x.rank() == weight.rank();
  const Value batch = batched ? x : read(unsqueeze_view(x.shape(), 0), x);
  const Value y = Convolution(call, batch, weight, bias, transposed).run();
  return batched ? y : read(select_view(y.shape(), 0, 0), y);
}

void add_convolution(Table& table) {
  table.add(
      "aten.convolution aten._convolution.default|deprecated aten.conv1d.default|padding "
      "aten.conv2d.default|padding aten.conv3d.default|padding",
      convolution(false));
  table.add("aten.conv_transpose1d aten.conv_transpose2d.input aten.conv_transpose3d.input",
            convolution(true));
}

}  // namespace pumice::ops
