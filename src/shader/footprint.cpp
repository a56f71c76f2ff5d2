#include "shader/footprint.hpp"

#include <unordered_map>

namespace pumice::shader {
namespace {

// Numbers from the SPIR-V specification, whose header a build without glslang lacks.
enum class Opcode : uint16_t {
  execution_mode = 16,
  type_bool = 20,
  type_int = 21,
  type_float = 22,
  type_vector = 23,
  type_matrix = 24,
  type_array = 28,
  type_struct = 30,
  type_pointer = 32,
  constant = 43,
  variable = 59,
  execution_mode_id = 331,
};
constexpr uint32_t local_size = 17;
constexpr uint32_t local_size_id = 38;
constexpr uint32_t workgroup_storage = 4;
constexpr size_t header_words = 5;

}  // namespace

Footprint footprint(std::span<const uint32_t> spirv) {
  // By id: the bytes of a type or of what a pointer points to, or the value of a constant.
  std::unordered_map<uint32_t, int64_t> values;
  std::span<const uint32_t> size_ids;
  Footprint result;
  // An instruction's first word holds its length above its opcode.
  for (size_t at = header_words; at < spirv.size(); at += spirv[at] >> 16) {
    const auto words = spirv.subspan(at + 1, (spirv[at] >> 16) - 1);
    switch (Opcode(spirv[at] & 0xffff)) {
      case Opcode::execution_mode:
        if (words[1] == local_size) result.invocations = int64_t{words[2]} * words[3] * words[4];
        break;
      case Opcode::execution_mode_id:
        if (words[1] == local_size_id) size_ids = words.subspan(2);
        break;
      case Opcode::constant:
        values[words[1]] = words[2];
        break;
      case Opcode::type_bool:
        values[words[0]] = 4;
        break;
      case Opcode::type_int:
      case Opcode::type_float:
        values[words[0]] = words[1] / 8;
        break;
      case Opcode::type_vector:
      case Opcode::type_matrix:
        values[words[0]] = values[words[1]] * (words[2] == 3 ? 4 : words[2]);
        break;
      case Opcode::type_array:
        values[words[0]] = values[words[1]] * values[words[2]];
        break;
      case Opcode::type_struct:
        for (const uint32_t member : words.subspan(1)) values[words[0]] += values[member];
        break;
      case Opcode::type_pointer:
        values[words[0]] = values[words[2]];
        break;
      case Opcode::variable:
        if (words[2] == workgroup_storage) result.shared_bytes += values[words[0]];
        break;
    }
  }
  if (!size_ids.empty()) {
    result.invocations = values[size_ids[0]] * values[size_ids[1]] * values[size_ids[2]];
  }
  return result;
}

}  // namespace pumice::shader
