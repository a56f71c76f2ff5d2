#include "ops/complex/algebra.hpp"
#include "ops/elementwise/math.hpp"
#include "ops/indexing/indices.hpp"
#include "ops/movement/movement.hpp"
#include "ops/reduce/reduce.hpp"

// Losses and distances.
namespace pumice::ops {
namespace {

enum class Reduction { none, mean, sum };

Reduction reduction_of(Call& c) {
  const int64_t code = c.integer("reduction", 1);
  if (code < 0 || code > 2) fail<FormatError>("there is no reduction {}", code);
  return static_cast<Reduction>(code);
}

Value reduced(Call& c, const Value& losses) {
  const Reduction reduction = reduction_of(c);
  if (reduction == Reduction::none) return losses;
  const Axes all = Axes::all(losses);
  return reduction == Reduction::mean ? mean(c, losses, all) : sum(c, losses, all);
}

/// A loss of each element of "self" against that of "target".
Operator pointwise(Value (*loss)(Call&, const Value&, const Value&)) {
  return [loss](Call& c) {
    const Value x = c.tensor("self");
    return reduced(c, loss(c, x, c.tensor("target")));
  };
}

Value huber(const Value& error, double delta) {
  return where(abs(error) < delta, 0.5 * square(error), delta * (abs(error) - 0.5 * delta));
}

Value smooth_l1(Call& c, const Value& x, const Value& target) {
  const double beta = c.constant("beta", 1);
  return beta == 0 ? abs(x - target) : huber(x - target, beta) / beta;
}

Value binary_cross_entropy(Call& c, const Value& x, const Value& target) {
  const Value loss = (target - 1) * maximum(log1p(-x), -100) - target * maximum(log(x), -100);
  return scaled(loss, c.tensor("weight", 1));
}

Value with_logits(Call& c, const Value& x, const Value& target) {
  const Value emphasis = (c.tensor("pos_weight", 1) - 1) * target + 1;
  return scaled((1 - target) * x - emphasis * log_sigmoid(x), c.tensor("weight", 1));
}

Value kl_div(Call& c, const Value& x, const Value& target) {
  return c.flag("log_target", false) ? exp(target) * (target - x)
                                     : xlogy(target, target) - target * x;
}

Value hinge_embedding(Call& c, const Value& x, const Value& target) {
  return where(target != 1, relu(c.tensor("margin", 1) - x), 0) + where(target != -1, x, 0);
}

/// Scores by class against the labels in "target", as `nll_loss` and `cross_entropy` have them.
class ClassLoss {
 public:
  ClassLoss(Call& c, const Value& scores)
      : call_(c),
        scores_(scores),
        dim_(scores.rank() > 1 ? 1 : 0),
        classes_(scores.size(dim_)),
        weight_(expand(c, c.tensor("weight", 1).as(scores.dtype()), {classes_})) {}

  /// The negated scores times the weights of their classes.
  Value weighted() const {
    return -scores_ *
           remap(call_, weight_, scores_.shape(), [&](const Index& i) { return Index{i[dim_]}; });
  }

  Value summed() const { return sum(call_, weighted(), {{dim_}}); }
  const Expr& classes() const { return classes_; }
  int dim() const { return dim_; }

  /// The loss and the total weight. A share `smoothing` of each label is spread over all classes.
  Values loss(double smoothing) {
    const Value target = reshape(call_.tensor("target"), erased(scores_.shape(), dim_));
    const Value counted = target != call_.tensor("ignore_index", -100);
    const Value label = where(counted, target, 0);
    const int fault = call_.fault("a target is not one of the classes");
    const auto at_label = [&](const Value& x) {
      const auto element = [&](const Index& i) {
        const Expr chosen = Expr::data(check(label.at(i), 0, classes_, fault), classes_);
        return checked_element(x, x.rank() == 1 ? Index{chosen} : inserted(i, dim_, chosen));
      };
      return call_.generate(target.shape(), x.dtype(), element);
    };
    Value losses = at_label(weighted());
    if (smoothing != 0) losses = losses * (1 - smoothing) + summed() * smoothing / classes_;
    losses = where(counted, losses, 0);
    const Reduction reduction = reduction_of(call_);
    if (reduction == Reduction::none && target.rank() > 0)
      return {losses, Value(0).to(losses.dtype())};
    const Value weight = sum(call_, where(counted, at_label(weight_), 0), Axes::all(target));
    const Value total = sum(call_, losses, Axes::all(target));
    return {reduction == Reduction::mean ? total / weight : total, weight};
  }

 private:
  Call& call_;
  Value scores_;
  int dim_;
  Expr classes_;
  Value weight_;
};

Value cross_entropy(Call& c) {
  const Value x = c.tensor("self");
  ClassLoss classes(c, c.row(Norm::log_softmax, x, {x.rank() > 1 ? 1 : 0}));
  const double smoothing = c.constant("label_smoothing", 0);
  const Value target = c.tensor("target");
  if (!is_float(target.dtype())) return classes.loss(smoothing)[0];
  c.ignore({"ignore_index"});
  const Value shares = target * (1 - smoothing) + Value(smoothing) / classes.classes();
  return reduced(c, sum(c, classes.weighted() * shares, {{classes.dim()}}));
}

Value norm_of_last_dim(Call& c, const Value& x, bool keep = false) {
  return vector_norm(c, x, c.constant("p", 2), {{x.rank() - 1}, keep});
}

/// The difference of two arguments plus `offset`, or for complex numbers the size of that.
Value gap_between(Call& c, Call::Name first, Call::Name second, const Value& offset = 0) {
  Complex gap = complex_operand(c, first) - complex_operand(c, second);
  if (!is_literal(offset, 0)) gap.real = gap.real + offset;
  return is_real(gap) ? gap.real : magnitude(gap);
}

Value pairwise_distance(Call& c, Call::Name first, Call::Name second) {
  const Value gap = floating(gap_between(c, first, second, c.tensor("eps", 1e-6)));
  return norm_of_last_dim(c, gap, c.flag("keepdim", false));
}

Value triplet_margin(Call& c) {
  Value far = pairwise_distance(c, "anchor", "negative");
  if (c.flag("swap", false)) far = minimum(far, pairwise_distance(c, "positive", "negative"));
  return reduced(c, relu(c.tensor("margin", 1) + pairwise_distance(c, "anchor", "positive") - far));
}

Value cdist(Call& c) {
  c.ignore({"compute_mode"});
  const Value a = c.tensor("x1");
  const Value b = c.tensor("x2");
  c.require(equal(a.size(-1), b.size(-1)), "the points have {} and {} coordinates",
            {a.size(-1), b.size(-1)});
  Call::require_rank(a, 2, a.rank());
  Call::require_rank(b, 2, b.rank());
  return norm_of_last_dim(c, read(unsqueeze_view(a.shape(), a.rank() - 1), a) -
                                 read(unsqueeze_view(b.shape(), b.rank() - 2), b));
}

Value pdist(Call& c) {
  const Value x = c.tensor("self");
  Call::require_rank(x, 2, 2);
  const Expr& n = x.size(0);
  const Expr pairs = n * (n - 1) / 2;
  // The pairs of row r start at position r * (2n - r - 1) / 2. So a pair's row is the number of
  // rows after the first that start at or before it.
  const Value rows = c.reduce(
      Op::add, {pairs}, DType::int32, {max(n - 1, 0)}, [&](const Index& i, const Index& k) {
        const Term passed =
            Term::index(less_equal((k[0] + 1) * (2 * n - k[0] - 2), 2 * i[0]), DType::boolean);
        return cast(passed, DType::int32);
      });
  return norm_of_last_dim(c, c.generate({pairs, x.size(1)}, x.dtype(), [&](const Index& i) {
    const Term row = rows.at({i[0]});
    const Term column = Term::index(i[0]) - row * (Term::index(2 * n - 1) - row) / 2 + row + 1;
    return x.at({Expr::data(row, n), i[1]}) - x.at({Expr::data(column, n), i[1]});
  }));
}

Value cosine_similarity(Call& c) {
  const Shape shape = broadcast_shapes(c, c.tensor("x1").shape(), c.tensor("x2").shape());
  const int dim = c.dim("dim", static_cast<int>(shape.size()), 1);
  const auto unit = [&](Call::Name name) {
    const Value x = expand(c, floating(c.tensor(name)), shape);
    return x / maximum(vector_norm(c, x, 2, {{dim}, true}), c.tensor("eps", 1e-8));
  };
  const Value a = unit("x1");
  return sum(c, a * unit("x2"), {{dim}});
}

}  // namespace

void add_loss(Table& table) {
  table.add_real_or_complex(
      "aten.l1_loss", [](Call& c) { return reduced(c, abs(gap_between(c, "self", "target"))); });
  table.add("aten.mse_loss", pointwise([](Call&, auto& x, auto& y) { return square(x - y); }));
  table.add("aten.huber_loss", pointwise([](Call& c, auto& x, auto& y) {
              return huber(x - y, c.constant("delta", 1));
            }));
  table.add("aten.smooth_l1_loss", pointwise(smooth_l1));
  table.add("aten.soft_margin_loss",
            pointwise([](Call&, auto& x, auto& y) { return log1p(exp(-x * y)); }));
  table.add("aten.binary_cross_entropy", pointwise(binary_cross_entropy));
  table.add("aten.binary_cross_entropy_with_logits", pointwise(with_logits));
  table.add("aten.kl_div", pointwise(kl_div));
  table.add("aten.hinge_embedding_loss", pointwise(hinge_embedding));
  table.add_real_or_complex("aten.triplet_margin_loss", triplet_margin);
  table.add("aten.cross_entropy_loss", cross_entropy);
  table.add(
      "aten.nll_loss aten.nll_loss2d aten.nll_loss_nd aten.nll_loss_forward "
      "aten.nll_loss2d_forward",
      [](Call& c) { return ClassLoss(c, c.tensor("self")).loss(0); });

  table.add_real_or_complex("aten.dist", [](Call& c) {
    const Value gap = gap_between(c, "self", "other");
    return vector_norm(c, gap, c.constant("p", 2), Axes::all(gap));
  });
  table.add_real_or_complex("aten.pairwise_distance",
                            [](Call& c) { return pairwise_distance(c, "x1", "x2"); });
  table.add("aten.cdist aten._cdist_forward aten._euclidean_dist", cdist);
  table.add("aten.pdist aten._pdist_forward", pdist);
  table.add("aten.cosine_similarity", cosine_similarity);
}

}  // namespace pumice::ops
