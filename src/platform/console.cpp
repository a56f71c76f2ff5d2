#include "platform/console.hpp"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <thread>

#include "platform/system.hpp"
#include "platform/windows.hpp"

#if defined(_WIN32)
#include <fcntl.h>
#include <io.h>
#endif

namespace pumice::platform {
namespace {

std::atomic<const std::function<void()>*> interrupt_action = nullptr;
std::atomic<int> actions_running = 0;

void run_interrupt_action() {
  ++actions_running;
  if (const auto* action = interrupt_action.load()) (*action)();
  --actions_running;
}

std::optional<std::string> read_line_of_bytes() {
  std::string line;
  for (int byte = std::getchar(); byte != EOF; byte = std::getchar()) {
    if (byte == '\n') return line;
    line += char(byte);
  }
  return line.empty() ? std::nullopt : std::optional(line);
}

#if defined(_WIN32)

BOOL WINAPI on_console_event(DWORD event) {
  if (event != CTRL_C_EVENT) return FALSE;
  run_interrupt_action();
  return TRUE;
}

void catch_interrupts(bool wanted) { SetConsoleCtrlHandler(&on_console_event, wanted); }

std::string to_utf8(const std::wstring& text) {
  // No unit of UTF-16 takes more than three bytes.
  std::string bytes(3 * text.size(), '\0');
  bytes.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), int(text.size()), bytes.data(),
                                   int(bytes.size()), nullptr, nullptr));
  return bytes;
}

// Given bytes, a console reads them in its code page, and may not join those of a character.
bool write_to_console(std::FILE* stream, std::string_view text) {
  std::wstring units(text.size(), L'\0');
  const int count = MultiByteToWideChar(CP_UTF8, 0, text.data(), int(text.size()), units.data(),
                                        int(text.size()));
  const auto console = reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(stream)));
  return count == 0 || WriteConsoleW(console, units.data(), DWORD(count), nullptr, nullptr) != 0;
}

// Read as bytes, the console of Windows 10 gives zeros for all that is not ASCII.
std::optional<std::string> read_typed_line() {
  constexpr wchar_t control_z = 0x1a;
  std::wstring line;
  while (!line.ends_with(L'\n')) {
    wchar_t units[1024];
    DWORD count = 0;
    const HANDLE console = GetStdHandle(STD_INPUT_HANDLE);
    if (!ReadConsoleW(console, units, DWORD(std::size(units)), &count, nullptr) || count == 0) {
      return std::nullopt;
    }
    line.append(units, count);
  }
  if (line.starts_with(control_z)) return std::nullopt;
  line.pop_back();
  return to_utf8(line);
}

#else

void catch_interrupts(bool wanted) {
  static void (*before)(int) = SIG_DFL;
  if (wanted) {
    before = std::signal(SIGINT, [](int) { run_interrupt_action(); });
  } else {
    std::signal(SIGINT, before);
  }
}

#endif

}  // namespace

void use_binary_streams() {
#if defined(_WIN32)
  // In text mode, a byte 0x1a would end the input, and each line feed would gain a carriage return.
  for (std::FILE* stream : {stdin, stdout, stderr}) _setmode(_fileno(stream), _O_BINARY);
#endif
}

bool write_text(std::FILE* stream, std::string_view text) {
#if defined(_WIN32)
  if (is_terminal(stream)) return std::fflush(stream) == 0 && write_to_console(stream, text);
#endif
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() &&
         std::fflush(stream) == 0;
}

bool input_is_terminal() { return is_terminal(stdin); }

std::optional<std::string> read_line() {
#if defined(_WIN32)
  if (input_is_terminal()) return read_typed_line();
#endif
  return read_line_of_bytes();
}

OnInterrupt::OnInterrupt(std::function<void()> action) : action_(std::move(action)) {
  interrupt_action = &action_;
  catch_interrupts(true);
}

OnInterrupt::~OnInterrupt() {
  catch_interrupts(false);
  interrupt_action = nullptr;
  while (actions_running > 0) std::this_thread::yield();
}

}  // namespace pumice::platform
