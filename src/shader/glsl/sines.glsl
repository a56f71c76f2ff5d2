// The sine and the cosine of any float. It follows functions.glsl.

// What is left of x after a whole number of quarter `turns`. Pi / 2 is taken off in parts whose
// multiples are exact, as long as x is small.
vec4 small_angle_rest(vec4 x, out ivec4 turns) {
  vec4 count = roundEven(x * (2.0 / PI));
  turns = ivec4(count);
  precise vec4 r = fma(count, vec4(-1.5703125), x);
  r = fma(count, vec4(-4.837512969970703125e-4), r);
  return fma(count, vec4(-7.549789954891882e-8), r);
}

// The same for a large x, by Payne and Hanek's method. Of the bits of 2 / pi, those before a window
// that the exponent picks give only whole turns, and those after it nothing that a float holds.
vec4 large_angle_rest(vec4 x, out ivec4 turns) {
  uvec4 bits = floatBitsToUint(x), significand = bits & 0x7fffffu | 0x800000u;
  uvec4 first = max(bits >> 23 & 255u, 120u) - 120u;
  uvec4 a = uvec4(0u), b = uvec4(0xa2f9836eu), c = uvec4(0x4e441529u), d = uvec4(0xfc2757d1u);
  const uvec4 later_words = uvec4(0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu);
  [[unroll]] for (int word = 0; word < 4; ++word) {
    bvec4 moves = greaterThan(first >> 5, uvec4(word));
    a = choose(moves, b, a);
    b = choose(moves, c, b);
    c = choose(moves, d, c);
    d = choose(moves, uvec4(later_words[word]), d);
  }
  uvec4 left = first & 31u, right = 31u - left, high, middle, low, unused, carry;
  umulExtended(significand, b << left | c >> 1 >> right, high, middle);
  umulExtended(significand, c << left | d >> 1 >> right, low, unused);
  low = uaddCarry(low, middle, carry);
  // Quarter turns, with 30 bits after the point.
  high += significand * (a << left | b >> 1 >> right) + carry;
  uvec4 nearest = high + 0x20000000u >> 30;
  vec4 r = vec4(ivec4(high - (nearest << 30))) + vec4(low) * (1.0 / 4294967296.0);
  turns = choose(is_negative(x), -ivec4(nearest), ivec4(nearest));
  return choose(is_negative(x), -r, r) * (PI / 2147483648.0);
}

// sin(r + turns * pi / 2), for r within about pi / 4.
vec4 turned_sine(vec4 r, ivec4 turns) {
  vec4 z = r * r;
  vec4 sine = r + r * z * (-1.0 / 6.0 + z * (1.0 / 120.0 + z * (-1.0 / 5040.0 + z / 362880.0)));
  vec4 cosine = 1.0 / 24.0 + z * (-1.0 / 720.0 + z * (1.0 / 40320.0 - z / 3628800.0));
  cosine = 1.0 + z * (-0.5 + z * cosine);
  vec4 y = choose(bvec4(turns & 1), cosine, sine);
  return choose(bvec4(turns & 2), -y, y);
}

// sin(x + quarters * pi / 2).
vec4 shifted_sine(vec4 x, int quarters) {
  ivec4 turns, many_turns;
  vec4 r = small_angle_rest(x, turns);
  bvec4 is_large = greaterThan(abs(x), vec4(16384.0));
  if (any(is_large)) {
    r = choose(is_large, large_angle_rest(x, many_turns), r);
    turns = choose(is_large, many_turns, turns);
  }
  return choose(is_finite(x), turned_sine(r, turns + quarters), vec4(NAN));
}

vec4 op_sin(vec4 x) { return shifted_sine(x, 0); }
vec4 op_cos(vec4 x) { return shifted_sine(x, 1); }
