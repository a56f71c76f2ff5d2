#include "shader/block.hpp"

namespace pumice::shader {

std::string Block::let(const std::string& type, const std::string& value) {
  if (value.find_first_of(" (") == std::string::npos) return value;
  if (const std::string* known = recall(value)) return *known;
  return remember(value, variable(type, value));
}

std::string Block::variable(const std::string& type, const std::string& initial) {
  std::string name = "v" + std::to_string(variables_++);
  statement(type + " " + name + (initial.empty() ? "" : " = " + initial) + ";");
  return name;
}

void Block::statement(const std::string& text) {
  code_.append(2 * scopes_.size(), ' ').append(text).append("\n");
}

void Block::open(const std::string& header) {
  statement(header + " {");
  scopes_.emplace_back();
}

void Block::close() {
  scopes_.pop_back();
  statement("}");
}

const std::string* Block::recall(const std::string& key) const {
  for (const auto& scope : scopes_) {
    if (const auto known = scope.find(key); known != scope.end()) return &known->second;
  }
  return nullptr;
}

std::string Block::remember(const std::string& key, std::string value) {
  return scopes_.back()[key] = std::move(value);
}

}  // namespace pumice::shader
