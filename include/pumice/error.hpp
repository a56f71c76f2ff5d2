#pragma once

#include <stdexcept>

#include "pumice/api.hpp"

namespace pumice {

/// The base of everything Pumice throws.
class PUMICE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file is missing, damaged or of another kind.
class PUMICE_API FormatError : public Error {
 public:
  using Error::Error;
};

/// The model is valid but needs something that Pumice, or this device, lacks.
class PUMICE_API UnsupportedError : public Error {
 public:
  using Error::Error;
};

/// An input or an option is not one that the model takes.
class PUMICE_API InputError : public Error {
 public:
  using Error::Error;
};

/// There is no usable Vulkan device, or it failed.
class PUMICE_API DeviceError : public Error {
 public:
  using Error::Error;
};

/// The program asked for the work to stop.
class PUMICE_API CancelledError : public Error {
 public:
  using Error::Error;
};

}  // namespace pumice
