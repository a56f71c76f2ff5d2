#pragma once

#include <string>
#include <unordered_map>
#include <vector>

namespace pumice::shader {

/// The statements of one GLSL function, in which no value is computed twice.
class Block {
 public:
  /// A variable that holds `value`: an earlier one in scope, or a new one.
  std::string let(const std::string& type, const std::string& value);
  /// A new variable, to assign to.
  std::string variable(const std::string& type, const std::string& initial);
  void statement(const std::string& text);
  /// Starts a scope under `header`, as in "if (x)".
  void open(const std::string& header);
  void close();

  /// What is known in the open scopes under `key`, or null.
  const std::string* recall(const std::string& key) const;
  std::string remember(const std::string& key, std::string value);

  const std::string& code() const { return code_; }

 private:
  std::vector<std::unordered_map<std::string, std::string>> scopes_{1};
  std::string code_;
  int variables_ = 0;
};

}  // namespace pumice::shader
