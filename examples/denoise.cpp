// Denoises speech as it arrives, with the model that denoise.py saves. It reads and writes raw
// float32 samples, of one channel at 16 kHz.
//
//   denoise denoiser.pt2 <noisy.f32 >clean.f32
#include <algorithm>
#include <cstdio>
#include <pumice/pumice.hpp>
#include <vector>

#if defined(_WIN32)
#include <fcntl.h>
#include <io.h>
#endif

namespace {

// The model takes whole hops, and its output lags by one.
constexpr size_t hop = 128;
constexpr size_t chunk_size = 4 * hop;

void denoise(const pumice::Model& model) {
  size_t skipped = hop;
  for (size_t count = chunk_size; count == chunk_size; skipped = 0) {
    std::vector<float> chunk(chunk_size);
    count = std::fread(chunk.data(), sizeof(float), chunk_size, stdin);
    if (std::ferror(stdin)) throw pumice::InputError("cannot read the samples");
    // After the last sample, silence pushes out what the model still holds.
    const size_t wanted = count == chunk_size ? count : count + hop;
    std::fill(chunk.begin() + static_cast<ptrdiff_t>(count), chunk.end(), 0.0F);
    chunk.resize((wanted + hop - 1) / hop * hop);

    const pumice::Tensor clean =
        model
            .run(
                {pumice::Tensor::borrow(pumice::DType::float32, {std::ssize(chunk)}, chunk.data())})
            .at(0);
    if (clean.dtype() != pumice::DType::float32 || clean.elements() != std::ssize(chunk)) {
      throw pumice::InputError("the model does not return a sample for each that it takes");
    }
    std::fwrite(static_cast<const float*>(clean.data()) + skipped, sizeof(float), wanted - skipped,
                stdout);
    if (std::fflush(stdout) != 0) throw pumice::InputError("cannot write the samples");
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: denoise MODEL.pt2 <NOISY.f32 >CLEAN.f32\n", stderr);
    return 2;
  }
#if defined(_WIN32)
  // Windows would take the samples for text, and change those that look like the end of a line.
  for (std::FILE* stream : {stdin, stdout}) _setmode(_fileno(stream), _O_BINARY);
#endif
  try {
    denoise(pumice::Model::load(argv[1]));
  } catch (const pumice::Error& error) {
    std::fprintf(stderr, "denoise: %s\n", error.what());
    return 2;
  }
}
