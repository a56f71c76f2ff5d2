#pragma once

#include <cstddef>
#include <functional>

namespace pumice::platform {

/// How many threads are worth starting for one pass over so much memory.
size_t threads_for(size_t bytes);

/// Calls `work` with 0 to count - 1 on up to `most_threads`, of which the caller's is one. The
/// first exception stops it and is passed on.
void in_threads(size_t count, size_t most_threads, const std::function<void(size_t)>& work);

}  // namespace pumice::platform
