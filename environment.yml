# The development environment that ./dev builds. Python packages from PyPI are in requirements-dev.txt.
channels:
  - conda-forge
dependencies:
  # Toolchain. The old sysroot keeps the build usable on any distribution with glibc 2.28.
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  - cmake>=3.25
  - ninja
  - ccache
  - patchelf
  - clang-tools=22
  - clang-22
  # Libraries
  - glslang>=15
  - libvulkan-headers
  - libvulkan-loader
  - vulkan-memory-allocator
  - nlohmann_json
  - flatbuffers
  - libdeflate
  - pcre2
  - libutf8proc
  - cli11
  - fmt
  - nanobind
  # Tests
  - mesa-lavapipe>=26
  - vulkan-validation-layers
  - spirv-tools
  - gtest
  - python=3.12
  - pip
  - pytorch=2.13.*=cpu*
  - torchvision=*=cpu*
