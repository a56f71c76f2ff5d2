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
  /// Functions of batch, column and chunk. Zeros follow K up to a multiple of `k_step`.
  Term chunk_words(const Matmul& matmul, int k_step) const;
  Term chunk_scale(const Matmul& matmul, int k_step) const;
};

}  // namespace pumice::kernels
