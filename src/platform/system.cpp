#include "platform/system.hpp"

#include <cstdio>
#include <cstdlib>

#include "platform/windows.hpp"

#if defined(__ANDROID__)
#include <android/log.h>
#endif
#if defined(_WIN32)
#include <io.h>
#else
#include <dlfcn.h>
#include <unistd.h>
#endif

namespace pumice::platform {
namespace {

std::optional<std::filesystem::path> environment_path(const char* name) {
#if defined(_WIN32)
  const std::wstring wide(name, name + std::char_traits<char>::length(name));
  const wchar_t* value = _wgetenv(wide.c_str());
  if (value == nullptr || *value == 0) return std::nullopt;
  return value;
#else
  return environment(name);
#endif
}

std::optional<std::filesystem::path> user_caches() {
#if defined(_WIN32)
  return environment_path("LOCALAPPDATA");
#elif defined(__ANDROID__)
  // From Android 13 on, this is the application's own cache folder.
  return environment_path("TMPDIR");
#elif defined(__APPLE__)
  if (auto home = environment_path("HOME")) return *home / "Library" / "Caches";
  return std::nullopt;
#else
  if (auto folder = environment_path("XDG_CACHE_HOME")) return folder;
  if (auto home = environment_path("HOME")) return *home / ".cache";
  return std::nullopt;
#endif
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == 0) return std::nullopt;
  return value;
}

bool environment_flag(const char* name) { return environment(name).value_or("0") != "0"; }

std::optional<std::filesystem::path> cache_folder(const std::filesystem::path& option) {
  if (option == "off") return std::nullopt;
  if (!option.empty()) return option;
  if (auto folder = environment_path("PUMICE_CACHE_DIR")) return folder;
  if (auto caches = user_caches()) return *caches / "pumice";
  return std::nullopt;
}

bool is_terminal(std::FILE* stream) {
#if defined(_WIN32)
  // _isatty would say so of NUL too.
  DWORD mode = 0;
  return GetConsoleMode(reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(stream))), &mode) != 0;
#else
  return isatty(fileno(stream)) != 0;
#endif
}

void log(const std::string& line) {
#if defined(__ANDROID__)
  __android_log_write(ANDROID_LOG_INFO, "pumice", line.c_str());
#else
  std::fprintf(stderr, "%s\n", line.c_str());
#endif
}

void* vulkan_entry_point() {
#if defined(_WIN32)
  HMODULE library = LoadLibraryW(L"vulkan-1.dll");
  if (library == nullptr) return nullptr;
  return reinterpret_cast<void*>(GetProcAddress(library, "vkGetInstanceProcAddr"));
#else
#if defined(__APPLE__)
  const auto names = {"libvulkan.1.dylib", "/usr/local/lib/libvulkan.1.dylib",
                      "/opt/homebrew/lib/libvulkan.1.dylib", "libMoltenVK.dylib"};
#elif defined(__ANDROID__)
  const auto names = {"libvulkan.so"};
#else
  const auto names = {"libvulkan.so.1", "libvulkan.so"};
#endif
  for (const char* name : names) {
    if (void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
      return dlsym(library, "vkGetInstanceProcAddr");
    }
  }
  return nullptr;
#endif
}

std::string_view vulkan_install_hint() {
#if defined(_WIN32)
  return "Install your graphics card's current driver, which includes Vulkan.";
#elif defined(__ANDROID__)
  return "Pumice needs a device with Vulkan 1.1.";
#elif defined(__APPLE__)
  return "Install MoltenVK, for example with `brew install molten-vk vulkan-loader`.";
#else
  return "Install your GPU's Vulkan driver and the loader; on Debian or Ubuntu, `apt install "
         "libvulkan1 mesa-vulkan-drivers` covers AMD, Intel and running on the CPU.";
#endif
}

}  // namespace pumice::platform
