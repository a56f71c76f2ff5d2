# Cross-compiles for macOS on aarch64 with what scripts/cross.sh puts into .env/macos: Zig's Clang 19
# with its C++ headers, which are those of the NDK r28 too, and LLVM's linker.
get_filename_component(macos ${CMAKE_CURRENT_LIST_DIR}/../../.env/macos ABSOLUTE)

set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_SYSTEM_VERSION 22.0)
set(CMAKE_OSX_DEPLOYMENT_TARGET 13.3 CACHE STRING "")
set(CMAKE_OSX_SYSROOT ${macos}/sysroot)
set(CMAKE_C_COMPILER ${macos}/bin/clang)
set(CMAKE_CXX_COMPILER ${macos}/bin/clang++)
foreach(language C CXX)
  set(CMAKE_${language}_COMPILER_TARGET arm64-apple-macos)
endforeach()
# Zig's libc++ has no file of settings. With the last two, the iterators of arrays and string views
# are no pointers, as with MSVC.
set(libcxx_settings "")
foreach(setting ABI_VERSION=1 ABI_NAMESPACE=__1 PSTL_BACKEND_SERIAL
                HARDENING_MODE_DEFAULT=_LIBCPP_HARDENING_MODE_NONE
                ABI_USE_WRAP_ITER_IN_STD_ARRAY ABI_USE_WRAP_ITER_IN_STD_STRING_VIEW)
  list(APPEND libcxx_settings -D_LIBCPP_${setting})
endforeach()
list(JOIN libcxx_settings " " CMAKE_CXX_FLAGS_INIT)
# Without -w, this linker names every hidden symbol that a pattern of the export list matches.
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld --ld-path=${macos}/tools/bin/ld64.lld -Wl,-w")
endforeach()
set(CMAKE_AR ${macos}/tools/bin/llvm-ar CACHE FILEPATH "")
set(CMAKE_RANLIB ${macos}/tools/bin/llvm-ranlib CACHE FILEPATH "")
set(CMAKE_STRIP ${macos}/tools/bin/llvm-strip CACHE FILEPATH "")
set(CMAKE_INSTALL_NAME_TOOL ${macos}/tools/bin/llvm-install-name-tool CACHE FILEPATH "")
