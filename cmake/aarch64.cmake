# Cross-compiles for aarch64 Linux with Clang, against what scripts/cross.sh puts into .env/aarch64.
get_filename_component(environment ${CMAKE_CURRENT_LIST_DIR}/../.env ABSOLUTE)
set(tools ${environment}/aarch64/tools)
set(triple aarch64-conda-linux-gnu)

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_SYSROOT ${tools}/${triple}/sysroot)
set(CMAKE_C_COMPILER ${environment}/bin/clang-22)
set(CMAKE_CXX_COMPILER ${environment}/bin/clang++-22)
foreach(language C CXX)
  set(CMAKE_${language}_COMPILER_TARGET ${triple})
  set(CMAKE_${language}_COMPILER_EXTERNAL_TOOLCHAIN ${tools})
endforeach()
set(CMAKE_STRIP ${tools}/bin/${triple}-strip CACHE FILEPATH "")

# Libraries are the target's. Packages of headers alone are the host's.
set(CMAKE_PREFIX_PATH ${environment}/aarch64/target ${environment})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
