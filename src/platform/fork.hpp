#pragma once

namespace pumice::platform {

/// Whether this process is a fork of one that had called this function already.
bool forked_since_first_asked();

}  // namespace pumice::platform
