#pragma once

#include <string_view>

namespace pumice {

/// A requirement whose message has these words is one that tracing may have recorded for no reason
/// of the model's. A call that fails it runs, with a warning.
constexpr std::string_view assumption_words = "the export was traced only where ";

}  // namespace pumice
