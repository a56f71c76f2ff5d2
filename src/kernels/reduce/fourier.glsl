// The discrete Fourier transform of rows that fit shared memory, by Stockham's algorithm. A team of
// threads takes a row. Each stage joins transforms of length `done` into ones `radix` times as long:
// all butterflies are read into registers, and then written back where the next stage wants them.
@variants storage, parameters

// RADICES has a hexadecimal digit for each stage, from the lowest. SIGN is that of the exponent.
@constant LENGTH, RADICES, SIGN, TEAM
@param row_count
// A quad is two points.
@read load(row, quad)
@write store(row, quad; vec4 points)

#define FOR(i, count) [[unroll]] for (int i = 0; i < (count); ++i)

const int ROWS = GROUP_SIZE / TEAM, QUADS = (LENGTH + 1) / 2, PITCH = 2 * QUADS;
shared vec2 points[(ROWS * PITCH + 15) / 16 * 16];
int member, start;

// The first stages write with strides that would all fall into a few banks.
int banked(int at) { return at ^ (at >> 4 & 7 | at >> 3 & 8); }
#define POINT(at) points[banked(start + (at))]

vec2 times(vec2 a, vec2 b) { return a.x * b + a.y * vec2(-b.y, b.x); }
vec2 quarter_turned(vec2 z) { return float(SIGN) * vec2(-z.y, z.x); }

// The root of unity `t` / `n` of the way round. A device's own sine has too few digits.
vec2 root(int t, int n) {
  ivec4 turns;
  vec4 rest = small_angle_rest(vec4(float(t) * (2.0 * PI / float(n))), turns);
  return turned_sine(rest, turns + ivec4(1, 0, 0, 0)).xy * vec2(1.0, SIGN);
}

void transform_2(inout vec2 a, inout vec2 b) {
  vec2 sum = a + b;
  b = a - b;
  a = sum;
}

void transform_4(inout vec2 a, inout vec2 b, inout vec2 c, inout vec2 d) {
  transform_2(a, c);
  transform_2(b, d);
  vec2 sum = a + b, difference = a - b, turned = quarter_turned(d);
  b = c + turned;
  d = c - turned;
  a = sum;
  c = difference;
}

void transform_8(inout vec2 z[8]) {
  vec2 even[4] = {z[0], z[2], z[4], z[6]}, odd[4] = {z[1], z[3], z[5], z[7]};
  transform_4(even[0], even[1], even[2], even[3]);
  transform_4(odd[0], odd[1], odd[2], odd[3]);
  odd[1] = sqrt(0.5) * (quarter_turned(odd[1]) + odd[1]);
  odd[2] = quarter_turned(odd[2]);
  odd[3] = sqrt(0.5) * (quarter_turned(odd[3]) - odd[3]);
  FOR(i, 4) {
    z[i] = even[i] + odd[i];
    z[i + 4] = even[i] - odd[i];
  }
}

// For 3, 5 or 7. Frequencies k and radix - k share their products.
void transform_odd(inout vec2 z[8], const int radix) {
  vec2 first = z[0], sums[3], differences[3];
  FOR(t, 3) {
    if (2 * t + 1 >= radix) continue;
    sums[t] = z[t + 1] + z[radix - 1 - t];
    differences[t] = quarter_turned(z[t + 1] - z[radix - 1 - t]);
    z[0] += sums[t];
  }
  FOR(k, 3) {
    if (2 * k + 1 >= radix) continue;
    vec2 even = first, odd = vec2(0.0);
    FOR(t, 3) {
      if (2 * t + 1 >= radix) continue;
      vec2 w = root((k + 1) * (t + 1) % radix, radix);
      even += w.x * sums[t];
      odd += w.y * float(SIGN) * differences[t];
    }
    z[k + 1] = even + odd;
    z[radix - 1 - k] = even - odd;
  }
}

void twiddle(inout vec2 z[8], vec2 w) {
  vec2 w2 = times(w, w), w3 = times(w2, w), w4 = times(w2, w2);
  vec2 powers[7] = {w, w2, w3, w4, times(w4, w), times(w4, w2), times(w4, w3)};
  FOR(r, 7) z[r + 1] = times(z[r + 1], powers[r]);
}

#define RADIX(s) ((RADICES >> 4 * (s) & 15) == 0 ? 1 : RADICES >> 4 * (s) & 15)
#define EARLIER(s, t) ((t) < (s) ? RADIX(t) : 1)
#define STAGE(s)                                                                                          \
  if (RADIX(s) > 1) {                                                                                     \
    const int radix = RADIX(s), count = LENGTH / radix, each = radix > 1 ? (count + TEAM - 1) / TEAM : 1; \
    const int done = EARLIER(s, 0) * EARLIER(s, 1) * EARLIER(s, 2) * EARLIER(s, 3) * EARLIER(s, 4) * EARLIER(s, 5); \
    vec2 z[each][8];                                                                                      \
    barrier();                                                                                            \
    FOR(i, each) {                                                                                        \
      int which = min(member + i * TEAM, count - 1);                                                      \
      FOR(r, 8) z[i][r] = r < radix ? POINT(which + r * count) : vec2(0.0);                               \
      if (done > 1) twiddle(z[i], root(int(uint(which) % done), done * radix));                           \
      if (radix == 8) transform_8(z[i]);                                                                  \
      if (radix == 4) transform_4(z[i][0], z[i][1], z[i][2], z[i][3]);                                    \
      if (radix == 2) transform_2(z[i][0], z[i][1]);                                                      \
      if (radix % 2 == 1) transform_odd(z[i], radix);                                                     \
    }                                                                                                     \
    barrier();                                                                                            \
    FOR(i, each) {                                                                                        \
      int which = member + i * TEAM, place = int(uint(which) % done);                                     \
      if (which < count) FOR(r, radix) POINT((which - place) * radix + place + r * done) = z[i][r];       \
    }                                                                                                     \
  }

#define FOR_OWN_QUADS [[unroll]] for (int i = 0, quad = member; i < (QUADS + TEAM - 1) / TEAM; ++i, quad += TEAM)

void main() {
  member = thread_index() % TEAM;
  start = thread_index() / TEAM * PITCH;
  int row = group_index() * ROWS + thread_index() / TEAM;
  vec4 loaded[(QUADS + TEAM - 1) / TEAM];
  FOR_OWN_QUADS loaded[i] = load(min(row, row_count - 1), min(quad, QUADS - 1));
  FOR_OWN_QUADS {
    if (quad >= QUADS) continue;
    POINT(2 * quad) = loaded[i].xy;
    POINT(2 * quad + 1) = loaded[i].zw;
  }
  // As a loop, this would hide the sizes of the loops within from the compiler.
  STAGE(0) STAGE(1) STAGE(2) STAGE(3) STAGE(4) STAGE(5) STAGE(6)
  barrier();
  FOR_OWN_QUADS if (row < row_count && quad < QUADS) store(row, quad, vec4(POINT(2 * quad), POINT(2 * quad + 1)));
}
