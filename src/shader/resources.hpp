#pragma once

#include <map>
#include <set>
#include <string>

#include "ir/graph/program.hpp"

namespace pumice::shader {

/// The tensors that a shader may bind, and the device and sizes that it is for.
struct Environment {
  const Target& target;
  const std::vector<TensorPlan>& tensors;
  ShapeClass& shapes;
};

/// The unit in which an accessor reaches a tensor.
enum class Unit {
  /// 32 bits, of a buffer.
  word,
  quad,
  /// Eight halves, of a buffer.
  octet,
};

/// One shader's parameters and bindings. Asking for one declares it in GLSL and enters it in the
/// host's layout at once, so the two cannot disagree.
class Resources {
 public:
  explicit Resources(const Environment& environment) : environment_(environment) {}

  const Environment& environment() const { return environment_; }
  const TensorPlan& tensor(TensorId id) const { return environment_.tensors[id]; }

  /// GLSL for a host-known int. A static one is a push constant, or a literal when it is small or
  /// there is no room. A dynamic one is a uniform.
  std::string parameter(const Expr& value);
  /// The same, but a small value is a push constant too, so that kernels which differ only in it
  /// share a pipeline.
  std::string non_literal(const Expr& value);
  /// As `non_literal`, under a name of its own.
  std::string named(const std::string& name, const Expr& value);
  /// From here on, static values that find no room among the push constants are uniforms.
  void spill_to_uniforms() { spills_ = true; }

  /// The name of a function from a position, in `unit`s, to the raw bits there. Of a tensor beyond
  /// one binding, only the pieces that `positions` reach are bound.
  std::string reader(TensorId id, Unit unit, Range positions);
  /// The name of a function that takes a position and the raw bits to put there.
  std::string writer(TensorId id, Unit unit, Range positions);
  /// GLSL for an int that is zero, which the driver's compiler cannot know.
  std::string hidden_zero();

  /// A GLSL statement that raises the flag of a report.
  std::string raise(const Report& report);
  /// A GLSL statement that takes four floats into the thread's running maximum, which
  /// `final_checks` tests for an fp16 overflow of this kind.
  std::string watch(Report::Kind overflow, const std::string& value);
  /// The GLSL statements of those checks, which a thread makes once, as its last step.
  std::string final_checks();

  /// Moves the layout into `shader`, and returns the GLSL that declares it.
  std::string finish(Shader& shader);

 private:
  std::string uniform(const std::string& name, const Expr& value);
  bool has_push_room() const;
  int bind(TensorId id, bool written, int piece);
  /// -1 for a tensor that one binding holds.
  Range pieces_reached(TensorId id, Unit unit, Range positions) const;
  std::string accessor(TensorId id, Unit unit, bool written, Range positions);
  std::string declare_array(int binding, const std::string& element, const char* qualifiers);
  std::string buffer_access(TensorId id, Unit unit, bool written, Range pieces);
  std::string texture_access(int binding, DType dtype, bool written);
  std::string pixel_access(int binding, Pixels pixels, bool written);

  Environment environment_;
  std::vector<Binding> bindings_;
  std::vector<Report> reports_;
  std::set<Report::Kind> watched_;

  std::set<std::string> declared_;
  std::string declarations_;

  std::map<uint64_t, std::string> parameters_;
  std::string hidden_zero_;
  std::vector<int32_t> push_constants_;
  std::vector<Expr> uniforms_;
  bool spills_ = false;
  std::string push_members_;
  std::string uniform_members_;
};

/// How many bindings the tensor takes.
int pieces_of(const TensorPlan& tensor, const Target& target, ShapeClass& shapes);

/// The GLSL type that holds the bits of one unit.
const char* unit_type(Unit unit, DType dtype);

}  // namespace pumice::shader
