// A short sum in fp16 that overflows stays infinite, and so does the total. The node must then run
// again in fp32, unless an operand was infinite or NaN to begin with. Looking for such an operand
// only after the fact keeps the check out of the inner loop.
@constant FP16_SUMS
@read reload_a(batch, row, k_quad)
@read reload_b(batch, column, k_quad)
@write report_overflow()

// A bit for each sum that is not finite, shifted to row `i` of a mask for `check_sums`.
uint suspects_in(vec4 sums, int i) {
  uvec4 bits = choose(is_finite(sums), uvec4(0), uvec4(1, 2, 4, 8));
  return (bits.x | bits.y | bits.z | bits.w) << 4 * i;
}

// Looks into the suspects of up to eight consecutive rows.
void check_sums(int batch, int first_row, int column_quad, uint suspects) {
#if FP16_SUMS
  [[dont_unroll]] while (suspects != 0) {
    int bit = findLSB(suspects), row = first_row + (bit >> 2), column = 4 * column_quad + (bit & 3);
    suspects &= suspects - 1;
    bool overflowed = row < size_m && column < size_n;
    [[dont_unroll]] for (int quad = 0; overflowed && 4 * quad < size_k; ++quad) {
      overflowed = all(both(is_finite(reload_a(batch, row, quad)), is_finite(reload_b(batch, column, quad))));
    }
    if (overflowed) report_overflow();
  }
#endif
}
