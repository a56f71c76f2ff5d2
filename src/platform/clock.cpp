#include "platform/clock.hpp"

#include <ctime>

namespace pumice::platform {

std::string format_local_time(const std::string& format) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
#ifdef _WIN32
  localtime_s(&local, &now);
#else
  localtime_r(&now, &local);
#endif
  char text[256];
  return {text, std::strftime(text, sizeof text, format.c_str(), &local)};
}

}  // namespace pumice::platform
