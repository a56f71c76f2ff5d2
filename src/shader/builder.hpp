#pragma once

#include "shader/resources.hpp"
#include "shader/template.hpp"

namespace pumice::shader {

/// The component of a four-wide function, or of an eight-wide one.
inline Expr component(int width = 4) { return Expr::index(0, width); }

/// The int argument in place `place` (from 0) of a declared function. The template must pass
/// values below `extent`.
inline Expr argument(int place, const Expr& extent) { return Expr::index(place + 1, extent); }

/// Gives each of a template's declarations its meaning, and makes the shader. A name that the
/// template lacks, or one left without a meaning, is an Error that says where.
class Builder {
 public:
  Builder(const Template& source, const Environment& environment, Needs needs = {});

  void constant(std::string_view name, int64_t value);
  /// Four components of what `dtype` is computed in.
  void type(std::string_view name, DType dtype);
  void param(std::string_view name, const Expr& value);
  /// A term of `component`, `argument`s and `Term::result`s.
  void read(std::string_view name, const Term& value);
  /// The same for eight components, which the function gives as packed halves in a `uvec4`.
  void read_halves(std::string_view name, const Term& value);
  /// Sixteen bytes: `read_halves` if `width` is 8, and `read` if it is 4.
  void read_chunk(std::string_view name, const Term& value, int width) {
    width == 8 ? read_halves(name, value) : read(name, value);
  }
  /// Stores `value` at element `offset` of the tensor's memory, in the components where `active`
  /// holds.
  void write(std::string_view name, TensorId tensor, const Expr& offset, const Term& value,
             const Expr& active = 1);
  /// Gives a declared `@write` without arguments the meaning of raising this report, or none.
  void report(std::string_view name, std::optional<Report> report);

  Shader finish(int group_size);

 private:
  const Declaration& define(std::string_view name, Declaration::Kind kind);
  void function(const std::string& type, const Declaration& declaration, const std::string& code);

  const Template& template_;
  Needs needs_;
  Resources resources_;
  std::set<std::string_view> defined_;
  std::string constants_;
  std::string aliases_;
  std::string functions_;
};

}  // namespace pumice::shader
