#pragma once

namespace pumice::platform {

/// Whether this process is a fork of one that had called this function already.
bool forked_since_first_asked();

/// Has a fork of this process exit without running the exit handlers registered so far, or the
/// destructors of libraries. Its streams are flushed, and its status is kept. This needs glibc,
/// and elsewhere does nothing. It changes the whole process, so only the Python package links it.
void skip_exit_handlers_in_forks();

}  // namespace pumice::platform
