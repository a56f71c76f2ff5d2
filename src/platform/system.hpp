#pragma once

#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace pumice::platform {

/// An environment variable, unless it is unset or empty.
std::optional<std::string> environment(const char* name);

/// Whether an environment variable is set to something other than "0".
bool environment_flag(const char* name);

/// What `Options::cache` names: by default PUMICE_CACHE_DIR, else Pumice's folder among the user's
/// caches. It may not exist yet.
std::optional<std::filesystem::path> cache_folder(const std::filesystem::path& option);

bool is_terminal(std::FILE* stream);

/// For what an environment variable asks to be told: to standard error, or on Android to logcat.
void log(const std::string& line);

/// The loader's vkGetInstanceProcAddr, or null if there is no loader. It is never unloaded.
void* vulkan_entry_point();

/// One sentence on how to get a Vulkan driver on this system.
std::string_view vulkan_install_hint();

}  // namespace pumice::platform
