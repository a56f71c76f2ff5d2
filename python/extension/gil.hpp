#pragma once

#include <functional>
#include <optional>
#include <type_traits>

namespace pumice::python {

/// Lets Ctrl-C and the interpreter's exit reach the work that `without_gil` runs.
void watch_for_interrupts();

void run_without_gil(const std::function<void()>& work);

/// Runs `work`, which touches no Python object. Ctrl-C stops it and goes to Python's handler; if
/// that raises nothing, `work` starts again.
///
/// Whatever waits for a model's lock must do so in here, as its holder may be waiting for the GIL.
template <class Work>
auto without_gil(const Work& work) {
  if constexpr (std::is_void_v<decltype(work())>) {
    run_without_gil(std::cref(work));
  } else {
    std::optional<decltype(work())> result;
    run_without_gil([&] { result.emplace(work()); });
    return std::move(result).value();
  }
}

}  // namespace pumice::python
