#pragma once

#include <cstddef>

namespace pumice::runtime {

/// `memcpy`, on several cores if there is much. One core moves less than the bus to a card does,
/// and less still into fresh pages.
void copy_on_host(void* to, const void* from, size_t bytes);

}  // namespace pumice::runtime
