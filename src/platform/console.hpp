#pragma once

#include <functional>
#include <optional>
#include <string>

// The standard streams and Ctrl-C, for the command. They belong to the process, so the library
// leaves them alone.
namespace pumice::platform {

/// From now on the standard streams carry UTF-8 unchanged, to a terminal as to a file.
void use_utf8_streams();

bool input_is_terminal();

/// The next line of standard input, without its line feed.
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
