// Online softmax: one pass over the keys. Each block of keys may raise a query's highest score, and
// then all that was summed before shrinks to match.

// What to subtract from scores. While all are masked it must not be minus infinity.
vec4 centre_of(vec4 highest) { return choose(both(is_infinite(highest), is_negative(highest)), vec4(0.0), highest); }
float centre_of(float highest) { return centre_of(vec4(highest)).x; }

// Only a CPU's exp needs help to keep a NaN.
vec4 weights_of(vec4 scores, float centre) { return SOFTWARE == 1 ? op_exp(scores - centre) : exp(scores - centre); }

float highest_of(vec4 x) { return max(max(x.x, x.y), max(x.z, x.w)); }
