# Cross-compiles for x86-64 Windows with the MinGW that scripts/cross.sh puts into .env/windows.
get_filename_component(tools ${CMAKE_CURRENT_LIST_DIR}/../../.env/windows/tools/bin ABSOLUTE)

set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_C_COMPILER ${tools}/x86_64-w64-mingw32-gcc)
set(CMAKE_CXX_COMPILER ${tools}/x86_64-w64-mingw32-g++)
set(CMAKE_RC_COMPILER ${tools}/x86_64-w64-mingw32-windres)
