# How each compiler and system builds Pumice.
if(MSVC)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:/utf-8;/bigobj;/permissive-;/Zc:preprocessor>")
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS)
else()
  add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
  # Without a build type: optimised, with assertions and without debug information.
  add_compile_options($<$<CONFIG:>:-O2>)
  if(NOT MINGW)
    add_compile_options(-ffunction-sections -fdata-sections)
  endif()
  # Kernels are chosen by costs in floating point, and shipped shaders need the same choice on every
  # processor.
  add_compile_options(-ffp-contract=off)
endif()

if(MINGW)
  add_compile_options(-Wa,-mbig-obj)
  # MinGW's own libraries are on no user's machine.
  add_link_options(-static)
elseif(APPLE)
  add_link_options(LINKER:-dead_strip)
elseif(LINUX OR ANDROID)
  add_link_options(LINKER:--gc-sections LINKER:--as-needed)
endif()
if(ANDROID)
  # Android 15 may have pages of 16 KiB, and an NDK before r28 aligns to 4.
  add_link_options(LINKER:-z,max-page-size=16384)
endif()

set(takes_gcc_flags $<AND:$<NOT:$<BOOL:${MSVC}>>,$<CXX_COMPILER_ID:GNU,Clang,AppleClang>>)

# For code that takes little of the running time. It compiles faster, too.
set(for_size $<$<AND:$<NOT:$<CONFIG:Debug>>,${takes_gcc_flags}>:-Os>)
function(compile_for_size target)
  target_compile_options(${target} PRIVATE ${for_size})
endfunction()

# For code that runs once, where optimising only slows the build.
function(compile_unoptimised target)
  target_compile_options(${target} PRIVATE $<${takes_gcc_flags}:-O0>)
endfunction()
