#pragma once

#include <fmt/format.h>

#include <utility>

#include "pumice/error.hpp"

namespace pumice {

template <class ErrorType, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw ErrorType(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace pumice
