#pragma once

#include "pumice/call.hpp"
#include "pumice/device.hpp"
#include "pumice/dtype.hpp"
#include "pumice/error.hpp"
#include "pumice/model.hpp"
#include "pumice/options.hpp"
#include "pumice/tensor.hpp"
