#include "ops/linalg/matmul.hpp"
#include "ops/movement/movement.hpp"
#include "ops/nn/window.hpp"

namespace pumice::ops {
namespace {

/// With fewer output channels to a group, a product's tiles would be mostly empty.
constexpr int least_matmul_channels = 8;

/// How the kernel slides along one spatial dimension.
struct Slide {
  Expr input;
  Expr output;
  Expr kernel;
  Expr stride;
  Expr dilation;
  /// Before the first element.
  Expr padding;
  /// At either end.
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
    inputs_ = transposed ? weight.size(0) / groups_ : weight.size(1);
    outputs_ = transposed ? weight.size(1) : weight.size(0) / groups_;
    c.require(equal(x.size(1), inputs_ * groups_),
              "the input has {} channels, but the weight takes {}", {x.size(1), inputs_ * groups_});
    if (bias_) bias_ = reshape(*bias_, {outputs_ * groups_});
    read_slides();
  }

  Value run() const {
    Shape spatial;
    Shape inner;
    for (const Slide& slide : slides_) {
      spatial.push_back(slide.output);
      inner.push_back(slide.kernel);
    }
    inner.push_back(inputs_);
    const Shape shape = joined({x_.size(0), outputs_ * groups_}, spatial);
    const auto input = std::bind_front(&Convolution::input_at, this);
    const auto weight = std::bind_front(&Convolution::weight_at, this);
    const auto body = std::bind_front(&Convolution::biased, this);
    if (groups_ == 1) return call_.matmul(shape, x_.dtype(), inner, input, weight, body);
    if (!proven(less_equal(least_matmul_channels, outputs_))) {
      const auto product = [&](const Index& i, const Index& k) {
        return input(i, k) * weight(i, k);
      };
      return call_.reduce(Op::add, shape, x_.dtype(), inner, product, body);
    }
    const Shape grouped = joined({x_.size(0), groups_, outputs_}, spatial);
    const Value result = call_.matmul(grouped, x_.dtype(), inner, input, weight, body);
    return remap(call_, result, shape, [&](const Index& i) {
      return joined({i[0], i[1] / outputs_, i[1] % outputs_}, part_of(i, 2));
    });
  }

 private:
  /// An output element. Its index may have the channel whole, or as a group and a place in that.
  struct Position {
    Expr group;
    Expr member;
    Expr channel;
    Index spatial;
  };

  Position position(const Index& i) const {
    if (i.size() > slides_.size() + 2) return {i[1], i[2], i[1] * outputs_ + i[2], part_of(i, 3)};
    if (groups_ == 1) return {0, i[1], i[1], part_of(i, 2)};
    return {i[1] / outputs_, i[1] % outputs_, i[1], part_of(i, 2)};
  }

  void read_slides() {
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
      slides_.push_back(
          {size, output, weight_.size(d + 2), stride[d], dilation[d], total / 2, total != 0});
    }
  }

  Term input_at(const Index& i, const Index& k) const {
    const Position out = position(i);
    Index index = {i[0], out.group * inputs_ + k.back()};
    Expr inside = 1;
    for (size_t d = 0; d < slides_.size(); ++d) {
      const Slide& s = slides_[d];
      if (transposed_) {
        // Moving up by whole strides keeps the dividend from being negative.
        const Expr lift = ceil_div(s.dilation * (s.kernel - 1), s.stride);
        const Expr spread = out.spatial[d] + s.padding - k[d] * s.dilation + lift * s.stride;
        inside = both(inside, equal(spread % s.stride, 0));
        index.push_back(spread / s.stride - lift);
      } else {
        index.push_back(out.spatial[d] * s.stride + k[d] * s.dilation - s.padding);
        // With symbolic sizes it is hard to prove that an unpadded window stays inside.
        if (!s.padded) continue;
      }
      inside = both(inside, within(index.back(), s.input));
    }
    return guard(inside, x_.at(index), cast(Term(0), x_.term().type()));
  }

  Term weight_at(const Index& i, const Index& k) const {
    const Position out = position(i);
    const Index channels = transposed_ ? Index{out.group * inputs_ + k.back(), out.member}
                                       : Index{out.channel, k.back()};
    return weight_.at(joined(channels, part_of(k, 0, slides_.size())));
  }

  Term biased(const Term& sum, const Index& i) const {
    return bias_ ? sum + bias_->at({position(i).channel}) : sum;
  }

  Call& call_;
  Value x_;
  Value weight_;
  std::optional<Value> bias_;
  bool transposed_;
  int64_t groups_;
  /// Channels per group.
  Expr inputs_;
  Expr outputs_;
  std::vector<Slide> slides_;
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
