#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

namespace pumice::runtime {

/// Calls `work` with 0 to count - 1 on all cores. The first exception stops it and is passed on.
/// If that takes long, it may show its progress as in "pumice: compiling shaders 12/53".
void in_parallel(std::string_view doing, size_t count, const std::function<void(size_t)>& work);

}  // namespace pumice::runtime
