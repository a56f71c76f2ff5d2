#pragma once

#include <map>
#include <string>
#include <vector>

#include "pumice/model.hpp"

namespace pumice::cli {

/// What to do about an input that no --input gives.
enum class Missing { refuse, invent };

/// Reads the arguments of --input, and returns the tensors in the model's order.
std::vector<Tensor> gather_inputs(const Model& model, const std::vector<std::string>& arguments,
                                  Missing missing);

/// The same where each must have a name.
std::map<std::string, Tensor> named_inputs(const std::vector<std::string>& arguments);

}  // namespace pumice::cli
