#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pumice/generator.hpp"
#include "pumice/options.hpp"

// Each command prints its report to standard output, and throws a pumice::Error on failure.
namespace pumice::cli {

/// The parsed command line. A command reads the fields that it has flags for.
struct Request {
  std::string model;
  Options options;
  bool precision_is_given = false;
  /// Each is FILE, NAME=FILE or NAME=INTEGER.
  std::vector<std::string> inputs;
  std::string output;
  std::string trace;
  /// 0 lets the command choose.
  int runs = 0;
  bool json = false;
  GenerationOptions generation;
  std::optional<std::string> prompt;
  std::optional<std::string> system;
};

void devices(const Request& request);
void check(const Request& request);
void run(const Request& request);
void generate(const Request& request);
void chat(const Request& request);
void bench(const Request& request);
void profile(const Request& request);
void tune(const Request& request);
void shaders(const Request& request);

}  // namespace pumice::cli
