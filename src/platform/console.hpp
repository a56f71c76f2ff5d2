#pragma once

#include <cstdio>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

// The standard streams and Ctrl-C, for the command. They belong to the process, so the library
// leaves them alone.
namespace pumice::platform {

/// From now on, files and pipes on the standard streams carry bytes unchanged.
void use_binary_streams();

/// Writes UTF-8 at once, so that a terminal shows it too. False if that fails.
bool write_text(std::FILE* stream, std::string_view text);

bool input_is_terminal();

/// The next line of standard input as UTF-8, without its line feed.
std::optional<std::string> read_line();

/// While one lives, Ctrl-C calls `action` and does not end the program. That may happen in a signal
/// handler or on another thread.
class OnInterrupt {
 public:
  explicit OnInterrupt(std::function<void()> action);
  ~OnInterrupt();
  OnInterrupt(const OnInterrupt&) = delete;
  OnInterrupt& operator=(const OnInterrupt&) = delete;

 private:
  std::function<void()> action_;
};

}  // namespace pumice::platform
