// What must cross from the DLL into a program that has a C++ library of its own.
#include <pumice/pumice.h>

#include <cstdio>
#include <cstring>
#include <pumice/pumice.hpp>
#include <thread>

int main() {
  pumice_model* model = nullptr;
  if (pumice_model_load("模型.pt2", nullptr, &model) == PUMICE_OK) std::puts("loaded");
  pumice_model_free(model);

  try {
    pumice::Model::load("absent.pt2");
  } catch (const pumice::FormatError& error) {
    if (std::strstr(error.what(), "absent.pt2") != nullptr) std::puts("caught");
  }

  // Each thread's last error is destroyed when it ends.
  int told = 0;
  for (int i = 0; i < 50; ++i) {
    std::thread([&] {
      pumice_model_load("absent.pt2", nullptr, &model);
      if (std::strstr(pumice_last_error(), "absent.pt2") != nullptr) ++told;
    }).join();
  }
  if (told == 50) std::puts("threads");
}
