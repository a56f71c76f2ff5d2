#include "ops/linalg/matmul.hpp"
#include "ops/movement/movement.hpp"
#include "ops/nn/window.hpp"

// Convolution is a matmul with an implicit im2col. M runs over the output pixels, N over the output
// channels, and K over the kernel's taps and the input channels. The matrix of patches is a formula
// that reads the input, and is never stored.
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
      inner.push_back(axis.kernel);
    }
    inner.push_back(in_channels_);
    const Shape shape = joined({x_.size(0), out_channels_ * groups_}, spatial);
    const auto input = std::bind_front(&Convolution::im2col_at, this);
    const auto weight = std::bind_front(&Convolution::weight_at, this);
    const auto body = std::bind_front(&Convolution::add_bias, this);
    if (groups_ == 1) return call_.matmul(shape, x_.dtype(), inner, input, weight, body);
    if (!proven(less_equal(least_matmul_channels, out_channels_))) {
      const auto product = [&](const Index& i, const Index& k) {
        return input(i, k) * weight(i, k);
      };
      return call_.reduce(Op::add, shape, x_.dtype(), inner, product, body);
    }
    const Shape grouped = joined({x_.size(0), groups_, out_channels_}, spatial);
    const Value result = call_.matmul(grouped, x_.dtype(), inner, input, weight, body);
    return remap(call_, result, shape, [&](const Index& i) {
      return joined({i[0], i[1] / out_channels_, i[1] % out_channels_}, part_of(i, 2));
    });
  }

 private:
  /// An index of the output, which is [batch, channel, spatial...], or for a grouped matmul
  /// [batch, group, channel in group, spatial...].
  struct OutputPosition {
    Expr group;
    Expr channel_in_group;
    Expr channel;
    Index spatial;
  };

  OutputPosition position(const Index& i) const {
    if (i.size() > axes_.size() + 2)
      return {i[1], i[2], i[1] * out_channels_ + i[2], part_of(i, 3)};
    if (groups_ == 1) return {0, i[1], i[1], part_of(i, 2)};
    return {i[1] / out_channels_, i[1] % out_channels_, i[1], part_of(i, 2)};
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
    }
  }

  Term im2col_at(const Index& i, const Index& k) const {
    const OutputPosition out = position(i);
    Index index = {i[0], out.group * in_channels_ + k.back()};
    Expr inside = 1;
    for (size_t d = 0; d < axes_.size(); ++d) {
      const ConvolutionAxis& s = axes_[d];
      if (transposed_) {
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
    const Index channels = transposed_
                               ? Index{out.group * in_channels_ + k.back(), out.channel_in_group}
                               : Index{out.channel, k.back()};
    return weight_.at(joined(channels, part_of(k, 0, axes_.size())));
  }

  Term add_bias(const Term& sum, const Index& i) const {
    return bias_ ? sum + bias_->at({position(i).channel}) : sum;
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
