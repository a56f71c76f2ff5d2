// Prints the five likeliest classes of an image, by any ImageNet classifier saved as a .pt2 file.
//
//   magick photo.jpg -resize 256x256^ -gravity center -extent 224x224 photo.ppm
//   classify resnet18.pt2 photo.ppm
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <numeric>
#include <pumice/pumice.hpp>
#include <span>
#include <string>

namespace {

// A binary PPM file as a [1, 3, height, width] tensor, normalised as ImageNet models expect.
pumice::Tensor read_image(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string magic;
  int64_t width = 0, height = 0, levels = 0;
  file >> magic >> width >> height >> levels;
  file.get();
  if (!file || magic != "P6" || levels != 255 || std::max(width, height) > 16384) {
    throw pumice::FormatError("'" + path + "' is not an 8-bit binary PPM image");
  }

  constexpr float mean[] = {0.485f, 0.456f, 0.406f};
  constexpr float deviation[] = {0.229f, 0.224f, 0.225f};
  pumice::Tensor image(pumice::DType::float32, {1, 3, height, width});
  auto* planes = static_cast<float*>(image.mutable_data());
  for (int64_t pixel = 0; pixel < height * width; ++pixel) {
    for (int c = 0; c < 3; ++c) {
      planes[c * height * width + pixel] = (file.get() / 255.0f - mean[c]) / deviation[c];
    }
  }
  if (!file) throw pumice::FormatError("'" + path + "' ends early");
  return image;
}

void print_likeliest(std::span<const float> logits) {
  std::vector<int> classes(logits.size());
  std::iota(classes.begin(), classes.end(), 0);
  std::ranges::sort(classes, std::greater(), [&](int i) { return logits[i]; });
  const auto odds = [&](int i) { return std::exp(logits[i] - logits[classes[0]]); };
  float total = 0;
  for (const int i : classes) total += odds(i);
  classes.resize(std::min<size_t>(classes.size(), 5));
  for (const int i : classes) std::printf("class %d: %.1f%%\n", i, 100 * odds(i) / total);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("usage: classify MODEL.pt2 IMAGE.ppm\n", stderr);
    return 2;
  }
  try {
    const pumice::Model model = pumice::Model::load(argv[1]);
    const pumice::Tensor logits = model.run({read_image(argv[2])}).at(0);
    if (logits.dtype() != pumice::DType::float32) {
      throw pumice::InputError("this example takes a float32 model");
    }
    print_likeliest({static_cast<const float*>(logits.data()), size_t(logits.elements())});
  } catch (const pumice::Error& error) {
    std::fprintf(stderr, "classify: %s\n", error.what());
    return 2;
  }
}
