#include "kernels/candidates.hpp"

#include <fmt/ranges.h>

#include <cmath>
#include <set>

namespace pumice::kernels {

std::string format_of(const Context& context, TensorId tensor) {
  const Layout& layout = context.program.tensors[tensor].layout;
  return fmt::format("{}{}", name_of(layout.dtype),
                     layout.storage == Storage::texture ? "@texture" : "");
}

std::string format_of(const Context& context, const Term& term) {
  std::map<TensorId, std::string> formats;
  visit(term, [&](const Term& part) {
    if (part.op() == Op::load) formats.try_emplace(part.node(), format_of(context, part.node()));
    if (part.op() != Op::field || part.args()[0].op() != Op::load) return;
    formats[part.args()[0].node()] = fmt::format("int{}", part.args()[2].integer());
  });
  std::set<std::string> distinct;
  for (const auto& [tensor, format] : formats) distinct.insert(format);
  return distinct.empty() ? "none" : fmt::format("{}", fmt::join(distinct, "+"));
}

double doublings(int64_t a, int64_t b) {
  return std::fabs(std::log2(static_cast<double>(a) / static_cast<double>(b)));
}

std::vector<int> powers_of_two(int least, int64_t most) {
  std::vector<int> powers;
  for (int power = least; power <= most; power *= 2) powers.push_back(power);
  return powers;
}

}  // namespace pumice::kernels
