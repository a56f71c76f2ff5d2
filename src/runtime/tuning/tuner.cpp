#include "runtime/tuning/tuner.hpp"

#include <algorithm>
#include <chrono>
#include <limits>
#include <set>

#include "ir/fail.hpp"
#include "kernels/select/select.hpp"
#include "platform/interrupt.hpp"
#include "runtime/progress.hpp"
#include "runtime/tuning/race.hpp"
#include "runtime/tuning/samples.hpp"
#include "runtime/tuning/store.hpp"
#include "runtime/tuning/whole_run.hpp"
#include "runtime/warnings.hpp"
#include "shader/compile.hpp"

namespace pumice::runtime {
namespace {

using Clock = std::chrono::steady_clock;

// Each pass over the model tries so many of each problem's candidates. If the budget ends early,
// all problems have thus had their likeliest ones.
constexpr std::array<size_t, 4> pass_widths{6, 18, 42, std::numeric_limits<size_t>::max()};
// As many as compile side by side. The budget is checked between races.
constexpr size_t most_per_race = 6;
// A challenger must be faster by more than the noise.
constexpr double least_gain = 1.02;
// The rest of the budget is for timing the whole model.
constexpr double share_for_races = 0.9;

class Tuner {
 public:
  Tuner(const Subject& subject, Target& target, internal::TuningReport& report)
      : subject_(subject),
        target_(target),
        at_start_(target),
        defaults_(target),
        report_(report),
        store_(subject.device.capabilities(), subject.options, target),
        tunings_(store_.read()),
        storage_(kernels::storage_problem(subject.graph)) {
    // The kernels' problems differ by where their operands lie.
    std::erase_if(defaults_.choices, [&](const auto& choice) { return choice.first != storage_; });
  }

  void run() {
    std::vector<Sample> samples = samples_of(subject_, defaults_);
    if (subject_.options.storage == Storage::automatic && !samples.empty()) {
      unless_out_of_memory([&] {
        if (moves_to_textures(samples.front().symbols)) samples = samples_of(subject_, defaults_);
      });
      const auto known = tunings_.find(storage_);
      report_.problems[storage_] = {"buffer",
                                    known == tunings_.end() ? "buffer" : known->second.winner};
    }
    size_t untried = 0;
    for (const Sample& sample : samples) untried += count_untried(sample);
    progress_.emplace("tuning kernels", untried);
    raced_.resize(samples.size());
    for (const size_t width : pass_widths) {
      for (size_t i = 0; i < samples.size(); ++i) {
        unless_out_of_memory([&] { pass_over(samples[i], width, raced_[i]); });
      }
    }
    for (size_t i = 0; i < samples.size(); ++i) {
      unless_out_of_memory([&] { confirm(samples[i], raced_[i]); });
      report_.untried += int64_t(count_untried(samples[i]));
      note_winners(samples[i]);
    }
    progress_->finish();
    report_.seconds = seconds_spent();
  }

 private:
  double seconds_spent() const {
    return report_.seconds + std::chrono::duration<double>(Clock::now() - start_).count();
  }

  bool has_time() const {
    return seconds_spent() < share_for_races * subject_.options.tune_seconds;
  }

  void unless_out_of_memory(const std::function<void()>& action) const {
    try {
      action();
    } catch (const DeviceError& error) {
      if (subject_.device.context->failed()) throw;
      warn(subject_.options, fmt::format("some kernels were not tuned: {}", error.what()));
    }
  }

  Program kernels_for(const Sample& sample, NodeId node, const Target& target) const {
    ShapeClass shapes(sample.symbols);
    return kernels::select(subject_.graph, subject_.options, target, shapes, node);
  }

  size_t tried_of(const Choice& choice) const {
    const auto known = tunings_.find(choice.problem);
    return known == tunings_.end() ? 0 : std::min(known->second.tried, choice.candidates.size());
  }

  size_t count_untried(const Sample& sample) const {
    size_t count = 0;
    for (const NodeId node : sample.nodes) {
      for (const Choice& choice : kernels_for(sample, node, target_).choices) {
        count += choice.candidates.size() - tried_of(choice);
      }
    }
    return count;
  }

  /// A problem of the node with untried candidates among its first `width`. The outermost comes
  /// first, as its winner decides which problems lie within it.
  std::optional<Choice> next_problem(const Sample& sample, NodeId node, size_t width) const {
    const std::vector<Choice> choices = kernels_for(sample, node, target_).choices;
    const auto open = std::find_if(choices.rbegin(), choices.rend(), [&](const Choice& choice) {
      return tried_of(choice) < std::min(width, choice.candidates.size());
    });
    return open == choices.rend() ? std::nullopt : std::optional(*open);
  }

  /// Times the whole model with its activations in textures, unless that has been done.
  bool moves_to_textures(const std::vector<int64_t>& symbols) {
    if (tunings_.contains(storage_) || !has_time()) return false;
    Target on_textures = target_;
    on_textures.choices[storage_] = "texture";
    const WholeRun buffers(subject_, target_, symbols);
    std::optional<WholeRun> textures;
    try {
      textures.emplace(subject_, on_textures, symbols);
    } catch (const UnsupportedError&) {
      // Some kernel reads more tensors than the device binds textures.
      textures.reset();
    }
    bool is_faster = false;
    if (textures && buffers.agrees_with(*textures)) {
      const std::array<double, 2> times = time_both(buffers, *textures);
      is_faster = times[1] * least_gain < times[0];
      if (is_faster) note_times(symbols, times[0], times[1]);
    }
    keep(storage_, {is_faster ? "texture" : "buffer", 2});
    at_start_.choices[storage_] = defaults_.choices[storage_] = target_.choices[storage_];
    return is_faster;
  }

  static std::array<double, 2> time_both(const WholeRun& first, const WholeRun& second) {
    std::array entrants{first.record_timed(), second.record_timed()};
    const std::vector<double> times = time_in_turn(entrants);
    return {times[0], times[1]};
  }

  void note_times(const std::vector<int64_t>& symbols, double before, double after) {
    internal::TunedSizes sizes{.microseconds_before = before, .microseconds = after};
    for (size_t i = 0; i < symbols.size(); ++i) {
      sizes.symbols.emplace_back(subject_.graph.symbols[i].name, symbols[i]);
    }
    report_.sizes.push_back(std::move(sizes));
  }

  void pass_over(const Sample& sample, size_t width, std::set<std::string>& raced) {
    std::optional<Rehearsal> rehearsal;
    for (const NodeId node : sample.nodes) {
      std::optional<Race> race;
      while (has_time()) {
        platform::stop_if_interrupted();
        const std::optional<Choice> choice = next_problem(sample, node, width);
        if (!choice) break;
        if (!rehearsal) rehearsal.emplace(subject_, defaults_, sample.program, sample.symbols);
        rehearsal->run_through(node);
        if (!race) race.emplace(subject_, defaults_, *rehearsal, node);
        challenge(sample, node, *choice, width, *race);
        raced.insert(choice->problem);
      }
    }
  }

  /// Races the next candidates against the one that is chosen so far.
  void challenge(const Sample& sample, NodeId node, const Choice& choice, size_t width,
                 Race& race) {
    const size_t first = tried_of(choice);
    const size_t end = std::min({width, choice.candidates.size(), first + most_per_race});
    std::vector<std::string> names{choice.chosen};
    std::vector<Program> programs{kernels_for(sample, node, target_)};
    Target trial = target_;
    for (size_t i = first; i < end; ++i) {
      if (choice.candidates[i] == choice.chosen) continue;
      trial.choices[choice.problem] = choice.candidates[i];
      try {
        Program program = kernels_for(sample, node, trial);
        TensorSizes(subject_.graph, program, subject_.device.capabilities())
            .reserve(sample.symbols);
        programs.push_back(std::move(program));
        names.push_back(choice.candidates[i]);
      } catch (const UnsupportedError&) {
        // Its scratch tensors are too large for the device.
        continue;
      }
    }

    const std::vector<Race::Result> results = race.run(programs);
    std::string winner = choice.candidates.front();
    double to_beat = std::numeric_limits<double>::infinity();
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].is_wrong) {
        warn(subject_.options,
             fmt::format("tuning left out {} for {}, as its result differs from the default's",
                         names[i], choice.problem));
      }
      if (!results[i].microseconds || *results[i].microseconds >= to_beat) continue;
      winner = names[i];
      to_beat = *results[i].microseconds / (i == 0 ? least_gain : 1);
    }
    keep(choice.problem, {winner, end});
    report_.timed += int64_t(end - first);
    for (size_t i = first; i < end; ++i) progress_->step();
  }

  /// At once, so that an interruption loses nothing.
  void keep(const std::string& problem, const Tuning& tuning) {
    tunings_[problem] = tuning;
    target_.choices[problem] = tuning.winner;
    if (!store_.write({{problem, tuning}})) report_.is_stored = false;
  }

  /// Kernels that win alone can lose in the model, where they share the device with their
  /// neighbours. If the whole is not faster, the earlier choices come back.
  void confirm(const Sample& sample, const std::set<std::string>& raced) {
    if (raced.empty()) return;
    const WholeRun before(subject_, at_start_, sample.symbols);
    const WholeRun after(subject_, target_, sample.symbols);
    const std::array<double, 2> times = time_both(before, after);
    note_times(sample.symbols, times[0], std::min(times[0], times[1]));
    if (times[1] < times[0]) return;
    for (const NodeId node : sample.nodes) {
      for (const Choice& earlier : kernels_for(sample, node, at_start_).choices) {
        if (raced.contains(earlier.problem))
          keep(earlier.problem, {earlier.chosen, tried_of(earlier)});
      }
    }
  }

  void note_winners(const Sample& sample) {
    for (const NodeId node : sample.nodes) {
      for (const Choice& choice : kernels_for(sample, node, target_).choices) {
        report_.problems[choice.problem] = {choice.candidates.front(), choice.chosen};
      }
    }
  }

  const Subject& subject_;
  Target& target_;
  Target at_start_;
  /// With the default kernels. Every candidate is checked against its results.
  Target defaults_;
  internal::TuningReport& report_;
  TuningStore store_;
  Tunings tunings_;
  /// The problem of where the activations lie.
  std::string storage_;
  /// By sample, the problems that have been timed at its sizes.
  std::vector<std::set<std::string>> raced_;
  std::optional<Progress> progress_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace

void tune(const Subject& subject, Target& target, internal::TuningReport& report) {
  if (!subject.options.shaders.empty()) {
    fail<InputError>(
        "shipped shaders cannot be tuned: tune without them, then run `pumice shaders`");
  }
  if (!shader::has_compiler()) {
    fail<UnsupportedError>("this build of Pumice has no shader compiler, which tuning takes");
  }
  if (!(subject.options.tune_seconds > 0))
    fail<InputError>("option 'tune_seconds' must be above 0");
  const bool was_stored = report.is_stored;
  Tuner(subject, target, report).run();
  if (was_stored && !report.is_stored) {
    warn(subject.options, "the cache cannot be written, so later loads will not have this tuning");
  }
}

}  // namespace pumice::runtime
