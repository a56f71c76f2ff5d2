#pragma once

#include "runtime/internal.hpp"
#include "runtime/tuning/rehearsal.hpp"

namespace pumice::runtime {

/// Times the candidates of a graph's problems, and puts the winners into `target.choices` and the
/// store. It goes on from where the store says that an earlier tuning stopped. The graphs of a
/// model share `report`, and thereby the budget of `Options::tune_seconds`.
void tune(const Subject& subject, Target& target, internal::TuningReport& report);

}  // namespace pumice::runtime
