#include "shader/template.hpp"

#include <gtest/gtest.h>

#include "pumice/error.hpp"
#include "shader/builder.hpp"
#include "shader/compile.hpp"

namespace pumice::shader {
namespace {

constexpr const char* copy_template = R"(// A copy.
@param count
@write copy(quad)
void main() { if (group_index() < count) copy(group_index()); }
)";

template <class Function>
std::string error_of(Function function) {
  try {
    function();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

Shader build(const std::string& text, const Expr& quads, const Target& target = {},
             bool forget_count = false) {
  const Template source = parse_template("copy.glsl", text);
  const TensorPlan tensor{{4 * quads}, Layout::dense(DType::float32, 1)};
  const std::vector<TensorPlan> tensors{tensor, tensor};
  ShapeClass shapes({100});
  Builder shader(source, {target, tensors, shapes});
  if (!forget_count) shader.param("count", quads);
  const Expr at = 4 * argument(0, quads) + component();
  shader.write("copy", 1, at, Term::load(0, DType::float32, {at}));
  return shader.finish(1);
}

TEST(Template, StaticParametersArePushedAndDynamicOnesAreUniforms) {
  const Shader fixed = build(copy_template, 100);
  EXPECT_EQ(fixed.push_constants, std::vector<int32_t>{100});
  EXPECT_TRUE(fixed.uniforms.empty());
  EXPECT_EQ(fixed.source, build(copy_template, 777).source);

  const Expr size = Expr::symbol(0, "size", {0, 1000});
  const Shader dynamic = build(copy_template, size);
  EXPECT_TRUE(dynamic.push_constants.empty());
  EXPECT_EQ(dynamic.uniforms, std::vector{size});
  EXPECT_EQ(dynamic.bindings.back().kind, Binding::Kind::uniforms);
}

TEST(Template, ParametersBecomeLiteralsWhenThereIsNoRoom) {
  const Shader shader = build(copy_template, 12345, {.push_constant_bytes = 0});
  EXPECT_TRUE(shader.push_constants.empty());
  EXPECT_NE(shader.source.find("#define count 12345"), std::string::npos);
}

TEST(Template, ATensorBeyondOneBindingIsBoundInPieces) {
  const Shader shader = build(copy_template, (Target().binding_bytes >> 4) + 2);
  ASSERT_EQ(shader.bindings.size(), 4);
  EXPECT_EQ(shader.bindings[1].piece, 1);
}

TEST(Template, ErrorsNameTheFileAndLine) {
  EXPECT_EQ(error_of([] { parse_template("a.glsl", "\n@tensor x\n"); }),
            "a.glsl:2: unknown declaration '@tensor'");
  EXPECT_EQ(error_of([] { parse_template("a.glsl", "@read f(i\n"); }),
            "a.glsl:1: expected name(indices; values)");
  EXPECT_EQ(error_of([] { parse_template("a.glsl", "@param a\n\n@type a\n"); }),
            "a.glsl:3: 'a' is declared twice");
  EXPECT_EQ(error_of([] { build(copy_template, 100, {}, true); }),
            "copy.glsl:2: 'count' was given no meaning");

  if (!has_compiler()) return;
  const Shader faulty = build(copy_template + std::string("int f() { return missing; }\n"), 100);
  EXPECT_NE(error_of([&] { compile(faulty.source, Tier::baseline); }).find("copy.glsl:5"),
            std::string::npos);
}

}  // namespace
}  // namespace pumice::shader
