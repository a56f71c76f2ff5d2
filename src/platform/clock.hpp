#pragma once

#include <string>

namespace pumice::platform {

/// The present time in the local zone, by a format of strftime. Empty if it is over 255 bytes.
std::string format_local_time(const std::string& format);

}  // namespace pumice::platform
