// For the steps of an inner loop, which are unrolled where that pays. See hardware.hpp.
@constant UNROLLED_STEPS
#if UNROLLED_STEPS
#define UNROLL_STEPS [[unroll]]
#else
#define UNROLL_STEPS [[dont_unroll]]
#endif
