// GCC 13 and 14 emit calls to three functions that the C++ library of GCC 11 lacks. With copies of
// its own, a binary built by them runs on Ubuntu 22.04, Debian 12 and RHEL 9, and a program built
// there links against it. Only a build with PUMICE_OLDER_LIBSTDCXX has this file.
#include <string>

#if defined(__linux__) && defined(_GLIBCXX_RELEASE) && _GLIBCXX_RELEASE >= 13

#include <cxxabi.h>

#include <exception>
#include <ios>

template void std::string::_M_replace_cold(char*, size_t, const char*, size_t, size_t);

extern "C" [[gnu::weak]] void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}

// <iostream> names this to insist on a library that sets up std::cout by itself. The object below
// does that with any library.
extern "C" [[gnu::weak]] void _ZSt21ios_base_library_initv() {}
static const std::ios_base::Init streams;

#endif
