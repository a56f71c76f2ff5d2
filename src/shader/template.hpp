#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pumice::shader {

/// A line of a template that starts with '@'. docs/shaders.md explains each kind.
struct Declaration {
  enum class Kind { constant, type, param, read, write };

  Kind kind = Kind::constant;
  std::string name;
  /// A function's int arguments, which are index variables 1, 2, ...
  std::vector<std::string> indices;
  /// Its four-wide arguments, as "type name", which are result slots 0, 1, ...
  std::vector<std::string> values;
  /// As in "map.glsl:12".
  std::string place;
};

struct Template {
  std::string name;
  std::vector<Declaration> declarations;
  /// The words after @variants: what `pumice shaders` expands the template over.
  std::vector<std::string> variants;
  /// The unconditional #extension lines, which must precede generated code.
  std::string extensions;
  /// All the rest, with includes in place and #line directives that point into the files.
  std::string body;
};

/// Throws an Error that names the file and line of a faulty declaration.
Template parse_template(std::string_view file_name, std::string_view text);

/// An embedded template, by its file name without ".glsl".
const Template& find_template(std::string_view name);

}  // namespace pumice::shader
