// Layers that draw random numbers in training mode, as Monte Carlo dropout runs them.

#include <algorithm>
#include <cmath>

#include "ops/elementwise/math.hpp"
#include "ops/lower/scope.hpp"
#include "ops/random/generator.hpp"

namespace pumice::ops {
namespace {

/// More often than not, such a model was exported by mistake.
void warn_of_training_mode(Call& c) {
  constexpr std::string_view message =
      "the model is in training mode, so its dropout or RReLU draws random numbers; unless that is "
      "meant, call eval() before exporting it";
  std::vector<std::string>& warnings = c.scope().graph.warnings;
  if (std::ranges::count(warnings, message) == 0) warnings.emplace_back(message);
}

Value kept_elements(Call& c, const Shape& shape, double probability) {
  if (!(probability >= 0 && probability <= 1)) {
    fail<FormatError>("the probability {} is not between 0 and 1", probability);
  }
  warn_of_training_mode(c);
  return draw(c, shape).uniform() >= probability;
}

Value rescaled_survivors(const Value& x, const Value& kept, double probability) {
  return x * where(kept, probability == 1 ? 0 : 1 / (1 - probability), 0).as(x.dtype());
}

/// Dropped elements take SELU's lower limit, and all are moved to keep their mean and variance.
Value self_normalising(const Value& x, const Value& kept, double probability) {
  constexpr double limit = -1.7580993408473766;
  if (probability == 1) return x * 0;
  const double scale = 1 / std::sqrt((limit * limit * probability + 1) * (1 - probability));
  return (where(kept, x, limit) - limit * probability) * scale;
}

using Blend = Value (*)(const Value& x, const Value& kept, double probability);

/// Outside training it returns its argument itself.
Operator dropping(Blend blend, bool whole_channels) {
  return [=](Call& c) -> Results {
    const Value x = c.tensor(c.has("self") ? "self" : "input");
    const double probability = c.constant("p");
    if (!c.flag("train", false) || probability == 0) return identity_view(x.shape());
    Shape shape = x.shape();
    for (int d = 2; whole_channels && d < x.rank(); ++d) shape[d] = 1;
    return blend(x, kept_elements(c, shape, probability), probability);
  };
}

Values native_dropout(Call& c) {
  const Value x = c.tensor("input");
  const double probability = c.constant("p");
  if (!c.flag("train", true) || probability == 0) {
    return {x, c.full(x.shape(), DType::boolean, true)};
  }
  const Value kept = c.store(kept_elements(c, x.shape(), probability));
  return {rescaled_survivors(x, kept, probability), kept};
}

Value randomized_relu(Call& c) {
  const Value x = c.tensor("self");
  const double lower = c.constant("lower", 1.0 / 8);
  const double upper = c.constant("upper", 1.0 / 3);
  Value slope = (lower + upper) / 2;
  if (c.flag("training", false)) {
    warn_of_training_mode(c);
    slope = lower + (upper - lower) * draw(c, x.shape()).uniform();
  }
  return where(x > 0, x, x * slope).as(x.dtype());
}

}  // namespace

Value dropout(Call& call, const Value& x, double probability) {
  if (probability == 0) return x;
  return rescaled_survivors(x, kept_elements(call, x.shape(), probability), probability);
}

void add_dropout(Table& table) {
  table.add_view("aten.dropout", dropping(rescaled_survivors, false));
  table.add_view("aten.feature_dropout", dropping(rescaled_survivors, true));
  table.add_view("aten.alpha_dropout", dropping(self_normalising, false));
  table.add_view("aten.feature_alpha_dropout", dropping(self_normalising, true));
  table.add("aten.native_dropout", native_dropout);
  table.add("aten.rrelu", randomized_relu);
}

}  // namespace pumice::ops
