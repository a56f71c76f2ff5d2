// Compilers move each load down to its first use, and a thread then waits for memory several times
// over. A sum that starts from this zero needs all of `loaded` first, so those loads go out together.
// `size` is any parameter that is not negative, which no compiler can know.
float zero_after(uint loaded, int size) { return intBitsToFloat(int(loaded) & size >> 31); }
