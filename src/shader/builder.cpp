#include "shader/builder.hpp"

#include <algorithm>

#include "ir/fail.hpp"
#include "platform/system.hpp"
#include "shader/emitter.hpp"
#include "shader/needs.hpp"

namespace pumice::shader {
namespace {

using Kind = Declaration::Kind;

// Only the parts of the library that the code mentions, as each costs compile time.
std::string library_for(const std::string& code) {
  auto mentions = [&](const char* word) { return code.find(word) != std::string::npos; };
  std::string library = find_template("quads").body;
  const bool has_sines = mentions("op_sin") || mentions("op_cos") || mentions("turned_sine");
  if (mentions("op_") || has_sines) {
    library += find_template("arithmetic").body + find_template("functions").body;
  }
  if (has_sines) library += find_template("sines").body;
  if (mentions("long4") || mentions("Raw8") || mentions("int64")) {
    library += find_template("int64").body;
  }
  return library;
}

// Makes each thread run these statements when it is done: where the template calls `final_checks`,
// or else after its `main`, however the thread leaves that.
std::string followed_by(const std::string& body, const std::string& statements) {
  if (body.find("final_checks()") != std::string::npos) {
    return fmt::format("void final_checks() {{\n{}}}\n{}", statements, body);
  }
  if (statements.empty()) return body;
  return fmt::format(
      "#define main kernel_main\n{}#undef main\n\nvoid main() {{\n  kernel_main();\n{}}}\n", body,
      statements);
}

}  // namespace

Builder::Builder(const Template& source, const Environment& environment, Needs needs)
    : template_(source), needs_(needs), resources_(environment) {}

const Declaration& Builder::define(std::string_view name, Kind kind) {
  const auto match = std::ranges::find(template_.declarations, name, &Declaration::name);
  if (match == template_.declarations.end()) {
    fail<Error>("{}.glsl: '{}' is not declared", template_.name, name);
  }
  if (match->kind != kind || !defined_.insert(match->name).second) {
    fail<Error>("{}: '{}' is defined twice, or as something else", match->place, name);
  }
  return *match;
}

void Builder::constant(std::string_view name, int64_t value) {
  constants_ += fmt::format("#define {} {}\n", define(name, Kind::constant).name, value);
}

void Builder::type(std::string_view name, DType dtype) {
  constants_ += fmt::format("#define {} {}\n", define(name, Kind::type).name, value_type(dtype));
}

void Builder::param(std::string_view name, const Expr& value) {
  const std::string& declared = define(name, Kind::param).name;
  aliases_ += fmt::format("#define {} {}\n", declared, resources_.named(declared, value));
}

void Builder::function(const std::string& type, const Declaration& declaration,
                       const std::string& code) {
  std::string arguments;
  auto add = [&](const std::string& text) { arguments += (arguments.empty() ? "" : ", ") + text; };
  for (const std::string& index : declaration.indices) add("int " + index);
  for (const std::string& value : declaration.values) add(value);
  functions_ += fmt::format("\n{} {}({}) {{\n{}}}\n", type, declaration.name, arguments, code);
}

void Builder::read(std::string_view name, const Term& value) {
  const Declaration& declaration = define(name, Kind::read);
  Emitter emitter(resources_, declaration);
  const std::string result = emitter.value(with_separate_components(value));
  function(value_type(value.type()), declaration,
           fmt::format("{}  return {};\n", emitter.code(), result));
}

void Builder::read_halves(std::string_view name, const Term& value) {
  const Declaration& declaration = define(name, Kind::read);
  Emitter emitter(resources_, declaration);
  const std::string result = emitter.halves(value);
  function("uvec4", declaration, fmt::format("{}  return {};\n", emitter.code(), result));
}

void Builder::write(std::string_view name, TensorId tensor, const Expr& offset, const Term& value,
                    const Expr& active) {
  const Declaration& declaration = define(name, Kind::write);
  Emitter emitter(resources_, declaration);
  emitter.store(tensor, offset, with_separate_components(value), active);
  function("void", declaration, emitter.code());
}

void Builder::report(std::string_view name, std::optional<Report> report) {
  function("void", define(name, Kind::write),
           report ? fmt::format("  {}\n", resources_.raise(*report)) : "");
}

Shader Builder::finish(int group_size) {
  for (const Declaration& declaration : template_.declarations) {
    if (!defined_.contains(declaration.name)) {
      fail<Error>("{}: '{}' was given no meaning", declaration.place, declaration.name);
    }
  }
  const Target& target = resources_.environment().target;
  Shader shader{.name = template_.name, .tier = needs_.tier(), .needs = needs_};
  const std::string body = followed_by(template_.body, resources_.final_checks());
  const std::string resources = resources_.finish(shader);
  const bool worst_floats = platform::environment_flag("PUMICE_WORST_FLOATS");
  const HalfConversion halves = add_float_controls(functions_ + template_.body, target,
                                                   target.software && !worst_floats, shader.needs);
  const std::string settings = fmt::format(
      "#define GROUP_SIZE {}\n#define TEXTURE_WIDTH {}\n"
      "#define KEEPS_SUBNORMALS {:d}\n#define NATIVE_HALF {:d}\n#define SOFTWARE {:d}\n",
      group_size, texture_width, halves.keeps_subnormals, halves.is_native, target.software);
  const std::string code = fmt::format("#line 1 \"generated for {}.glsl\"\n", template_.name) +
                           resources + functions_ + aliases_ + body;
  const Template& prologue = find_template("prologue");
  shader.source = "#version 450\n#extension GL_GOOGLE_cpp_style_line_directive : require\n" +
                  prologue.extensions + template_.extensions + declare(shader.needs) + settings +
                  constants_ + prologue.body +
                  (worst_floats ? find_template("worst_floats").body : "") +
                  library_for(constants_ + code) + code;
  return shader;
}

}  // namespace pumice::shader
