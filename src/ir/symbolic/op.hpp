#pragma once

#include <cstddef>

namespace pumice {

/// The operand types that an operation exists for. Others are promoted, or refused.
enum class Takes { anything, numbers, floats, integers, integers_and_bools };

enum class Gives { operand_type, boolean, real };

/// How large a result can be, given its operands.
enum class Growth {
  /// No larger than they are, but for a sign or a rounding.
  none,
  /// Arithmetic: a narrow integer may wrap.
  arithmetic,
  /// Powers: operands within fp16's range easily give a result beyond it.
  steep,
  /// Within fp16's range for any operands that a model is likely to have.
  bounded,
};

/// What rounding an operand to a few digits does to the result.
enum class Rounding {
  /// It changes by about the same fraction.
  harmless,
  /// It follows the operand's absolute error, which grows with the operand: a sine, a floor.
  amplified,
};

// The elementwise functions. Each has PyTorch's semantics, NaN and infinity included, and is the
// GLSL function `op_NAME` in src/shader/glsl. `div` truncates integers, `fmod` has the sign of the
// dividend, and NaN wins in `minimum` and `maximum`. `field` takes the int32s `word`, `at` and
// `width`, and gives those bits, which lie within one byte, as a signed number: it is what unpacks
// int4 and int8 weights. `normal_cdf` is (1 + erf(x / sqrt 2)) / 2, with that formula's absolute
// error.
// clang-format off
#define PUMICE_FUNCTIONS(X)                                             \
  /* name        takes               gives         growth      rounding   cost */ \
  X(neg,         numbers,            operand_type, arithmetic, harmless,  1) \
  X(abs,         numbers,            operand_type, arithmetic, harmless,  1) \
  X(add,         numbers,            operand_type, arithmetic, harmless,  1) \
  X(sub,         numbers,            operand_type, arithmetic, harmless,  1) \
  X(mul,         numbers,            operand_type, arithmetic, harmless,  1) \
  X(div,         numbers,            operand_type, arithmetic, harmless,  1) \
  X(fmod,        numbers,            operand_type, arithmetic, amplified, 1) \
  X(pow,         numbers,            operand_type, steep,      harmless,  1) \
  X(minimum,     anything,           operand_type, none,       harmless,  1) \
  X(maximum,     anything,           operand_type, none,       harmless,  1) \
  X(bit_not,     integers_and_bools, operand_type, arithmetic, harmless,  1) \
  X(bit_and,     integers_and_bools, operand_type, none,       harmless,  1) \
  X(bit_or,      integers_and_bools, operand_type, none,       harmless,  1) \
  X(bit_xor,     integers_and_bools, operand_type, none,       harmless,  1) \
  X(shift_left,  integers,           operand_type, arithmetic, harmless,  1) \
  X(shift_right, integers,           operand_type, none,       harmless,  1) \
  X(field,       integers,           real,         none,       harmless,  1) \
  X(floor,       floats,             operand_type, none,       amplified, 1) \
  X(ceil,        floats,             operand_type, none,       amplified, 1) \
  X(trunc,       floats,             operand_type, none,       amplified, 1) \
  X(round,       floats,             operand_type, none,       amplified, 1) \
  X(sqrt,        floats,             operand_type, bounded,    harmless,  1) \
  X(rsqrt,       floats,             operand_type, bounded,    harmless,  1) \
  X(exp,         floats,             operand_type, steep,      amplified, 8) \
  X(expm1,       floats,             operand_type, steep,      harmless,  8) \
  X(log,         floats,             operand_type, bounded,    harmless,  8) \
  X(log1p,       floats,             operand_type, bounded,    harmless,  8) \
  X(sin,         floats,             operand_type, bounded,    amplified, 8) \
  X(cos,         floats,             operand_type, bounded,    amplified, 8) \
  X(atan2,       floats,             operand_type, bounded,    harmless,  8) \
  X(tanh,        floats,             operand_type, bounded,    harmless,  8) \
  X(sigmoid,     floats,             operand_type, bounded,    harmless,  8) \
  X(erf,         floats,             operand_type, bounded,    harmless,  8) \
  X(erfc,        floats,             operand_type, bounded,    harmless,  8) \
  X(normal_cdf,  floats,             operand_type, bounded,    harmless,  8) \
  X(equal,       anything,           boolean,      none,       harmless,  1) \
  X(less,        numbers,            boolean,      none,       harmless,  1) \
  X(less_equal,  numbers,            boolean,      none,       harmless,  1) \
  X(is_nan,      floats,             boolean,      none,       harmless,  1) \
  X(sign_bit,    floats,             boolean,      none,       harmless,  1)

// The other parts of a term, which `Term` describes.
#define PUMICE_OPS(X)                                                   \
  X(constant,    anything,           operand_type, none,       harmless,  0) \
  X(index,       anything,           operand_type, none,       harmless,  0) \
  X(host_real,   anything,           operand_type, none,       harmless,  0) \
  X(load,        anything,           operand_type, none,       harmless,  0) \
  X(result,      anything,           operand_type, none,       harmless,  0) \
  X(guard,       anything,           operand_type, none,       harmless,  0) \
  X(select,      anything,           operand_type, none,       harmless,  1) \
  X(cast,        anything,           operand_type, none,       harmless,  0) \
  X(bitcast,     anything,           operand_type, none,       amplified, 1) \
  X(check,       anything,           operand_type, none,       harmless,  1) \
  PUMICE_FUNCTIONS(X)
// clang-format on

/// Their order means nothing.
enum class Op {
#define PUMICE_ENUMERATE(name, ...) name,
  PUMICE_OPS(PUMICE_ENUMERATE)
#undef PUMICE_ENUMERATE
};

struct OpTraits {
  const char* name;
  Takes takes;
  Gives gives;
  Growth growth;
  Rounding rounding;
  /// In additions, roughly.
  int cost;

  constexpr bool refuses_floats() const {
    return takes == Takes::integers || takes == Takes::integers_and_bools;
  }
};

inline constexpr OpTraits op_table[] = {
#define PUMICE_DESCRIBE(name, takes, gives, growth, rounding, cost) \
  {#name, Takes::takes, Gives::gives, Growth::growth, Rounding::rounding, cost},
    PUMICE_OPS(PUMICE_DESCRIBE)
#undef PUMICE_DESCRIBE
};
inline constexpr size_t op_count = sizeof(op_table) / sizeof(OpTraits);

constexpr const OpTraits& traits_of(Op op) { return op_table[static_cast<size_t>(op)]; }
constexpr const char* name_of(Op op) { return traits_of(op).name; }

}  // namespace pumice
