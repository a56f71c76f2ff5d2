#pragma once

#include <string>
#include <vector>

#include "pumice/options.hpp"

// Each command prints its report to standard output, and throws a pumice::Error on failure.
namespace pumice::cli {

/// The parsed command line. A command reads the fields that it has flags for.
struct Request {
  std::string model;
  Options options;
  /// Each is FILE, NAME=FILE or NAME=INTEGER.
  std::vector<std::string> inputs;
  std::string output;
  std::string trace;
  /// 0 lets the command choose.
  int runs = 0;
  bool json = false;
};

void devices(const Request& request);
void check(const Request& request);
void run(const Request& request);
void bench(const Request& request);
void profile(const Request& request);
void tune(const Request& request);
void shaders(const Request& request);

}  // namespace pumice::cli
