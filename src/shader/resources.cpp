#include "shader/resources.hpp"

#include <algorithm>

#include "ir/fail.hpp"

namespace pumice::shader {
namespace {

// Literals up to this size spare parameters, at little cost in pipelines that cannot be shared.
constexpr int64_t small_literal = 8;

std::string literal(int64_t value) {
  const auto low = static_cast<int32_t>(value);
  return low == INT32_MIN ? "int(0x80000000u)" : fmt::format("{}", low);
}

const char* raw_type(DType dtype) {
  const size_t size = size_of(dtype);
  return size == 1 ? "uint" : size == 2 ? "uvec2" : size == 4 ? "uvec4" : "Raw8";
}

int64_t unit_bytes(Unit unit, DType dtype) {
  return unit == Unit::word ? 4 : unit == Unit::octet ? 16 : 4 * int64_t(size_of(dtype));
}

const char* peak_name(Report::Kind overflow) {
  return overflow == Report::Kind::result_overflow ? "result_peak" : "operand_peak";
}

}  // namespace

int pieces_of(const TensorPlan& tensor, const Target& target, ShapeClass& shapes) {
  const Expr bytes = round_up(tensor.bytes(), 32);
  if (tensor.layout.storage == Storage::texture) return 1;
  if (shapes.holds(less_equal(bytes, target.binding_bytes))) return 1;
  int pieces = 2;
  while (pieces < 1024 && !shapes.holds(less_equal(bytes, pieces * target.piece_bytes()))) ++pieces;
  return pieces;
}

const char* unit_type(Unit unit, DType dtype) {
  return unit == Unit::word ? "uint" : unit == Unit::octet ? "uvec4" : raw_type(dtype);
}

std::string Resources::parameter(const Expr& value) {
  if (value.constant() && value.offset() >= -small_literal && value.offset() <= small_literal) {
    return literal(value.offset());
  }
  return non_literal(value);
}

std::string Resources::non_literal(const Expr& value) {
  const auto known = parameters_.find(value.hash());
  if (known != parameters_.end()) return known->second;
  return parameters_[value.hash()] = named(fmt::format("p{}", parameters_.size()), value);
}

std::string Resources::uniform(const std::string& name, const Expr& value) {
  uniforms_.push_back(value);
  uniform_members_ += fmt::format("  int {};\n", name);
  return "uniforms." + name;
}

bool Resources::has_push_room() const {
  return std::ssize(push_constants_) * 4 < environment_.target.push_constant_bytes;
}

std::string Resources::hidden_zero() {
  if (hidden_zero_.empty()) hidden_zero_ = has_push_room() ? named("zero", 0) : uniform("zero", 0);
  return hidden_zero_;
}

std::string Resources::named(const std::string& name, const Expr& value) {
  if (!value.constant()) return uniform(name, value);
  if (!has_push_room()) return spills_ ? uniform(name, value) : literal(value.offset());
  push_constants_.push_back(static_cast<int32_t>(value.offset()));
  push_members_ += fmt::format("  int {};\n", name);
  return "push." + name;
}

int Resources::bind(TensorId id, bool written, int piece) {
  const auto known = std::ranges::find_if(bindings_, [&](const Binding& binding) {
    return binding.tensor == id && binding.written == written && binding.piece == piece;
  });
  const auto number = static_cast<int>(known - bindings_.begin());
  if (known != bindings_.end()) return number;
  const auto image = written ? Binding::Kind::storage_image : Binding::Kind::sampled_image;
  const auto kind = tensor(id).layout.storage == Storage::texture ? image : Binding::Kind::buffer;
  bindings_.push_back({kind, id, written, piece});
  return number;
}

std::string Resources::declare_array(int binding, const std::string& element,
                                     const char* qualifiers) {
  const std::string name = fmt::format("buffer{}_{}", binding, element);
  if (declared_.insert(name).second) {
    declarations_ +=
        fmt::format("layout(binding = {0}, std430) {1}buffer Block_{2} {{ {3} data[]; }} {2};\n",
                    binding, qualifiers, name, element);
  }
  return name + ".data";
}

std::string Resources::buffer_access(TensorId id, Unit unit, bool written, Range pieces) {
  const DType dtype = tensor(id).layout.dtype;
  const int64_t per_piece = environment_.target.piece_bytes() / unit_bytes(unit, dtype);
  const bool also_read = std::ranges::any_of(
      bindings_, [&](const Binding& binding) { return binding.tensor == id && !binding.written; });
  const char* qualifiers = !written    ? "readonly "
                           : also_read ? "writeonly "
                                       : "restrict writeonly ";
  std::string code;
  for (int64_t piece = pieces.min; piece <= pieces.max; ++piece) {
    const std::string data = declare_array(bind(id, written, static_cast<int>(piece)),
                                           unit_type(unit, dtype), qualifiers);
    const std::string place = piece <= 0
                                  ? fmt::format("{}[uint(at)]", data)
                                  : fmt::format("{}[uint(at) - {}u]", data, piece * per_piece);
    if (piece < pieces.max) code += fmt::format("if (uint(at) < {}u) ", (piece + 1) * per_piece);
    code += written ? fmt::format("{} = bits; ", place) : fmt::format("return {}; ", place);
    if (written && piece < pieces.max) code += "else ";
  }
  return code;
}

Range Resources::pieces_reached(TensorId id, Unit unit, Range positions) const {
  const int64_t last = pieces_of(tensor(id), environment_.target, environment_.shapes) - 1;
  if (last == 0) return {-1, -1};
  const int64_t per_piece =
      environment_.target.piece_bytes() / unit_bytes(unit, tensor(id).layout.dtype);
  auto piece_at = [&](int64_t position) {
    return std::clamp<int64_t>(position / per_piece, 0, last);
  };
  return {piece_at(positions.min), piece_at(positions.max)};
}

std::string Resources::texture_access(int binding, DType dtype, bool written) {
  const int bytes = texel_bytes(dtype);
  const bool two_texels = size_of(dtype) == 8;
  if (!written) {
    declarations_ += fmt::format("layout(binding = {0}) uniform utexture2D image{0};\n", binding);
    auto fetch = [&](const char* at) {
      return fmt::format("texelFetch(image{}, texel_at({}), 0)", binding, at);
    };
    if (two_texels)
      return fmt::format("return Raw8({}, {}); ", fetch("2 * at"), fetch("2 * at + 1"));
    return fmt::format("return {}({}); ", raw_type(dtype), fetch("at"));
  }
  const char* format = bytes == 4 ? "r32ui" : bytes == 8 ? "rg32ui" : "rgba32ui";
  declarations_ +=
      fmt::format("layout(binding = {0}, {1}) uniform restrict writeonly uimage2D image{0};\n",
                  binding, format);
  auto store = [&](const char* at, const char* bits) {
    return fmt::format("imageStore(image{}, texel_at({}), {}); ", binding, at, bits);
  };
  if (two_texels) return store("2 * at", "bits.xy") + store("2 * at + 1", "bits.zw");
  return store("at", bytes == 8 ? "uvec4(bits, 0, 0)" : "uvec4(bits)");
}

std::string Resources::pixel_access(int binding, Pixels pixels, bool written) {
  const std::string place =
      fmt::format(fmt::runtime(written ? "uint width = uint(imageSize(image{}).x); "
                                       : "uint width = uint(textureSize(image{}, 0).x); "),
                  binding) +
      "ivec2 place = ivec2(uint(at) % width, uint(at) / width); ";
  if (!written) {
    declarations_ += fmt::format("layout(binding = {0}) uniform texture2D image{0};\n", binding);
    return place + fmt::format("return floatBitsToUint(texelFetch(image{}, place, 0)); ", binding);
  }
  const char* format = pixels == Pixels::rgba8     ? ", rgba8"
                       : pixels == Pixels::rgba16f ? ", rgba16f"
                       : pixels == Pixels::rgba32f ? ", rgba32f"
                                                   : "";
  declarations_ += fmt::format(
      "layout(binding = {0}{1}) uniform restrict writeonly image2D image{0};\n", binding, format);
  return place + fmt::format("imageStore(image{}, place, uintBitsToFloat(bits)); ", binding);
}

std::string Resources::accessor(TensorId id, Unit unit, bool written, Range positions) {
  const Range pieces = pieces_reached(id, unit, positions);
  const int first = bind(id, written, static_cast<int>(pieces.min));
  const Layout& layout = tensor(id).layout;
  const char* unit_name = unit == Unit::word ? "word" : unit == Unit::quad ? "quad" : "octet";
  std::string name = fmt::format("{}{}_{}", written ? "put" : "get", first, unit_name);
  if (pieces.max > pieces.min) name += fmt::format("_to{}", pieces.max);
  if (!declared_.insert(name).second) return name;
  const std::string code =
      layout.pixels != Pixels::none        ? pixel_access(first, layout.pixels, written)
      : layout.storage == Storage::texture ? texture_access(first, layout.dtype, written)
                                           : buffer_access(id, unit, written, pieces);
  const char* type = unit_type(unit, layout.dtype);
  declarations_ += written ? fmt::format("void {}(int at, {} bits) {{ {}}}\n", name, type, code)
                           : fmt::format("{} {}(int at) {{ {}}}\n", type, name, code);
  return name;
}

std::string Resources::reader(TensorId id, Unit unit, Range positions) {
  return accessor(id, unit, false, positions);
}

std::string Resources::writer(TensorId id, Unit unit, Range positions) {
  return accessor(id, unit, true, positions);
}

std::string Resources::raise(const Report& report) {
  if (reports_.empty()) {
    declarations_ += fmt::format(
        "layout(binding = {}, r32ui) uniform restrict writeonly uimageBuffer reports;\n",
        bindings_.size());
    bindings_.push_back({.kind = Binding::Kind::reports, .written = true});
  }
  auto flag = std::ranges::find(reports_, report);
  if (flag == reports_.end()) flag = reports_.insert(flag, report);
  return fmt::format("imageStore(reports, {}, uvec4(1));", flag - reports_.begin());
}

// A running maximum, as a branch at each value would keep the kernel's loads from overlapping.
std::string Resources::watch(Report::Kind overflow, const std::string& value) {
  const char* peak = peak_name(overflow);
  if (watched_.insert(overflow).second) declarations_ += fmt::format("uint {} = 0;\n", peak);
  return fmt::format("{0} = finite_peak({0}, {1});", peak, value);
}

std::string Resources::final_checks() {
  std::string code;
  for (const Report::Kind overflow : watched_) {
    code += fmt::format("  if (overflows_half({})) {}\n", peak_name(overflow), raise({overflow}));
  }
  return code;
}

std::string Resources::finish(Shader& shader) {
  std::string blocks;
  if (!push_constants_.empty()) {
    blocks += fmt::format("layout(push_constant) uniform Push {{\n{}}} push;\n", push_members_);
  }
  if (!uniforms_.empty()) {
    blocks += fmt::format("layout(binding = {}, std140) uniform Uniforms {{\n{}}} uniforms;\n",
                          bindings_.size(), uniform_members_);
    bindings_.push_back({.kind = Binding::Kind::uniforms});
  }
  shader.bindings = std::move(bindings_);
  shader.push_constants = std::move(push_constants_);
  shader.uniforms = std::move(uniforms_);
  shader.reports = std::move(reports_);
  return blocks + declarations_;
}

}  // namespace pumice::shader
