#include "runtime/plan/pacer.hpp"

#include <algorithm>
#include <unordered_map>

namespace pumice::runtime {
namespace {

constexpr double flops_per_byte = 16;
// A submission may outgrow its budget by this much, so that sizes which creep, as a decoder's
// position does, seldom need new cuts.
constexpr double slack = 1.5;

}  // namespace

// A compute unit of a phone does about 10 GFLOP/s, which makes this well under a second there.
// On an H100 it is a few milliseconds, far more than a submission costs. A software device has
// no watchdog, but is so slow that a user would wait long for Ctrl-C.
double flops_per_submission(const Target& target) {
  return target.software ? 5e8 : 4e9 * target.compute_units;
}

Pacer::Pacer(const Target& target, const Program& program, std::span<const int> order)
    : budget_(flops_per_submission(target)),
      least_groups_(target.compute_units),
      most_groups_(target.max_groups),
      places_(program.kernels.size()) {
  std::unordered_map<uint64_t, size_t> known;
  const auto formula = [&](const Expr& expr) {
    const auto [place, fresh] = known.try_emplace(expr.hash(), formulas_.size());
    if (fresh) formulas_.push_back(expr);
    return place->second;
  };
  for (const int id : order) {
    const Kernel& kernel = program.kernels[id];
    places_[id] = steps_.size();
    steps_.push_back({formula(kernel.flops), formula(kernel.bytes), kernel.groups});
  }
  values_.resize(formulas_.size());
}

double Pacer::cost_of(const Step& step) const {
  return std::max(values_[step.flops], values_[step.bytes] * flops_per_byte);
}

Stripes Pacer::stripes_for(const Step& step, std::span<const int64_t> symbols) const {
  if (cost_of(step) <= slack * budget_) return {};
  const int64_t groups = step.groups.evaluate(symbols);
  // A stripe with fewer workgroups than the device has units would take no less time.
  const int64_t width =
      std::clamp(int64_t(double(groups) * budget_ / cost_of(step)), least_groups_, most_groups_);
  const int64_t count = std::min((groups + width - 1) / width, most_groups_);
  return count < 2 ? Stripes{} : Stripes{count, (groups + count - 1) / count};
}

bool Pacer::cuts_suit(std::span<const int64_t> symbols) const {
  double spent = 0;
  for (const Step& step : steps_) {
    // Stripes are recorded with their sizes, where other dispatches read theirs from a buffer.
    const Stripes wanted = stripes_for(step, symbols);
    if (wanted.count != step.stripes.count || wanted.groups != step.stripes.groups) return false;
    if (step.opens_submission) spent = 0;
    const double cost = cost_of(step) / double(wanted.count);
    if (spent > 0 && spent + cost > slack * budget_) return false;
    spent += cost;
  }
  return true;
}

void Pacer::cut(std::span<const int64_t> symbols) {
  double spent = 0;
  for (Step& step : steps_) {
    step.stripes = stripes_for(step, symbols);
    const double cost = cost_of(step) / double(step.stripes.count);
    step.opens_submission = spent > 0 && spent + cost > budget_;
    spent = (step.opens_submission ? 0 : spent) + cost;
  }
}

bool Pacer::set_symbols(std::span<const int64_t> symbols) {
  for (size_t i = 0; i < formulas_.size(); ++i) {
    values_[i] = double(formulas_[i].evaluate(symbols));
  }
  if (cuts_suit(symbols)) return false;
  cut(symbols);
  return true;
}

void Pacer::before(int kernel, gpu::Commands& commands) const {
  if (steps_[places_[kernel]].opens_submission) commands.split();
}

}  // namespace pumice::runtime
