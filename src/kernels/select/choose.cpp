// The one place that picks among candidates: a forced one, else a tuned one, else by the estimates.
#include <algorithm>

#include "kernels/candidates.hpp"

namespace pumice::kernels {
namespace {

// `candidates` are in the order of their estimates.
const Candidate& pick(const Target& target, const std::string& problem,
                      const Candidates& candidates) {
  for (const std::string& forced : target.forced) {
    auto match = std::ranges::find(candidates, forced, &Candidate::name);
    if (match == candidates.end()) {
      match = std::ranges::find_if(
          candidates, [&](const Candidate& one) { return one.name.starts_with(forced + '/'); });
    }
    if (match != candidates.end()) return *match;
  }
  if (const auto tuned = target.choices.find(problem); tuned != target.choices.end()) {
    const auto match = std::ranges::find(candidates, tuned->second, &Candidate::name);
    if (match != candidates.end()) return *match;
  }
  return candidates.front();
}

void scramble(const std::string& problem, Candidates& candidates) {
  for (Candidate& candidate : candidates) {
    candidate.estimate = static_cast<double>(std::hash<std::string>()(problem + candidate.name));
  }
}

}  // namespace

void add_chosen(const Context& context, std::string problem, Candidates candidates) {
  if (candidates.size() == 1) return candidates.front().add();
  if (context.target.scrambles_estimates) scramble(problem, candidates);
  std::ranges::stable_sort(candidates, {}, [](const Candidate& one) {
    return std::pair(!one.by_default, one.estimate);
  });
  const Candidate& chosen = pick(context.target, problem, candidates);

  Program& program = context.program;
  Choice choice{.problem = std::move(problem),
                .chosen = chosen.name,
                .work = chosen.work,
                .first_kernel = static_cast<int>(program.kernels.size())};
  for (const Candidate& candidate : candidates) choice.candidates.push_back(candidate.name);
  chosen.add();
  choice.end_kernel = static_cast<int>(program.kernels.size());
  program.choices.push_back(std::move(choice));
}

}  // namespace pumice::kernels
