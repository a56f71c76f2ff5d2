#pragma once

#include "kernels/matmul/matmul.hpp"

// int8 and int4 weights. They stay packed in memory, and kernels unpack them as they load: through
// the term's `Op::field` one weight at a time, or by quantized.glsl a word at a time.
namespace pumice::kernels {

/// An operand B of small signed integers in 32-bit words, times a scale for each run along K.
struct QuantizedWeights {
  /// 8 or 4.
  int bits;
  /// Terms of the node's elements: the word that holds a weight, and its scale.
  Term word;
  Term scale;

  /// Nothing unless each 16 bytes along K are four whole words with one scale.
  static std::optional<QuantizedWeights> of(const Matmul& matmul);

  int per_word() const { return 32 / bits; }
  /// The weights in a chunk of 16 bytes.
  int per_chunk() const { return 128 / bits; }
  /// Functions of batch, column, and chunk or run of `length`. Zeros follow K up to a multiple of
  /// `k_step`.
  Term chunk_words(const Matmul& matmul, int k_step) const;
  Term scale_of(const Matmul& matmul, int length, int k_step) const;
};

/// For integer dot products, so many activations along K are rounded to int8 with one scale.
constexpr int activation_group = 32;

/// The weights, if the precision, the device and their scales allow integer dot products.
std::optional<QuantizedWeights> weights_for_integer_dot(const Matmul& matmul);

/// Defines what int8_operands.glsl declares. It adds the kernel that rounds A to int8, unless a
/// matmul just before has.
void define_int8_operands(const Matmul& matmul, Builder& shader, const QuantizedWeights& weights,
                          int k_step);

}  // namespace pumice::kernels
