# The sources of the dependencies, for a machine that lacks them: the releases that the tests run
# with. They are compiled into Pumice, and nothing of them is installed but their licences.
set(PUMICE_MIRROR https://github.com CACHE STRING "Where PUMICE_FETCH finds GitHub's archives")
set(PUMICE_ARCHIVES ${FETCHCONTENT_BASE_DIR} CACHE PATH "Where PUMICE_FETCH keeps them")

macro(pin package path sha256)
  set(${package}_archive ${PUMICE_MIRROR}/${path}.tar.gz)
  set(${package}_sha256 ${sha256})
endmacro()

pin(CLI11 CLIUtils/CLI11/archive/v2.7.2
    46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da)
pin(flatbuffers google/flatbuffers/archive/v25.12.19
    f81c3162b1046fe8b84b9a0dbdd383e24fdbcf88583b9cb6028f90d04d90696a)
pin(fmt fmtlib/fmt/archive/12.1.0
    ea7de4299689e12b6dddd392f9896f08fb0777ac7168897a244a6d6085043fea)
pin(glslang KhronosGroup/glslang/archive/16.6.0
    9c09b901149c729df745057dafa815278aaa101b84d2b6e14f16a42de52f97f2)
pin(GTest google/googletest/archive/refs/tags/v1.18.0
    6e3191c1455468b3fc35a417fb565c1c5071aee1b7e7f85e30cf48a98d37d8b5)
pin(libdeflate ebiggers/libdeflate/archive/v1.25
    d11473c1ad4c57d874695e8026865e38b47116bbcb872bfc622ec8f37a86017d)
pin(nlohmann_json nlohmann/json/archive/v3.12.0
    4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187)
pin(PCRE2 PCRE2Project/pcre2/archive/refs/tags/pcre2-10.47
    409c443549b13b216da40049850a32f3e6c57d4224ab11553ab5a786878a158e)
pin(utf8proc JuliaStrings/utf8proc/archive/v2.11.3
    abfed50b6d4da51345713661370290f4f4747263ee73dc90356299dfc7990c78)
pin(VulkanHeaders KhronosGroup/Vulkan-Headers/archive/refs/tags/vulkan-sdk-1.4.341.0
    d73bc5036b6556b741f6985ff600ca720308c5f2850e4a43ceb498bd3de069e7)
pin(VulkanMemoryAllocator GPUOpen-LibrariesAndSDKs/VulkanMemoryAllocator/archive/refs/tags/v3.3.0
    c4f6bbe6b5a45c2eb610ca9d231158e313086d5b1a40c9922cb42b597419b14e)

# Sets PACKAGE_source to the unpacked source, or download_error to why there is none.
function(fetch_source package)
  string(TOUPPER ${package} upper)
  set(archive ${PUMICE_ARCHIVES}/${package}-${${package}_sha256}.tar.gz)
  # FetchContent would stop at the first failure, with pages of text.
  if(NOT FETCHCONTENT_SOURCE_DIR_${upper} AND NOT EXISTS ${archive})
    message(STATUS "Downloading ${${package}_archive}")
    file(DOWNLOAD ${${package}_archive} ${archive}.partial STATUS status TLS_VERIFY ON
         INACTIVITY_TIMEOUT 30)
    list(POP_FRONT status code cause)
    if(code EQUAL 0)
      file(SHA256 ${archive}.partial sha256)
      set(cause "its checksum is wrong")
    endif()
    if(NOT code EQUAL 0 OR NOT sha256 STREQUAL ${package}_sha256)
      file(REMOVE ${archive}.partial)
      string(REPLACE "\"" "" cause "${cause}")
      set(download_error "${${package}_archive}: ${cause}" PARENT_SCOPE)
      return()
    endif()
    file(RENAME ${archive}.partial ${archive})
  endif()
  # Without a project in SOURCE_SUBDIR, this only unpacks.
  FetchContent_Declare(${package} URL ${archive} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${package})
  FetchContent_GetProperties(${package} SOURCE_DIR source)
  set(${package}_source ${source} PARENT_SCOPE)
endfunction()

# Its archive on GitHub lacks a submodule, so it comes from pip, into the build folder.
function(fetch_nanobind)
  set(folder ${FETCHCONTENT_BASE_DIR}/nanobind)
  if(NOT EXISTS ${folder}/nanobind)
    execute_process(COMMAND ${Python_EXECUTABLE} -m pip install --quiet --target ${folder}
                            nanobind==2.12.0)
  endif()
  set(nanobind_ROOT ${folder}/nanobind/cmake PARENT_SCOPE)
endfunction()

function(add_headers package target)
  if(${package}_source)
    add_library(${target} INTERFACE IMPORTED)
    target_include_directories(${target} INTERFACE ${${package}_source}/include)
  endif()
endfunction()

# add_project(PACKAGE [OPTION=VALUE...]). The options stay out of the cache.
function(add_project package)
  if(NOT ${package}_source)
    return()
  endif()
  set(CMAKE_POLICY_DEFAULT_CMP0063 NEW)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(CMAKE_POLICY_DEFAULT_CMP0126 NEW)
  set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
  set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)
  set(BUILD_SHARED_LIBS OFF)
  # Where there is no build type, glslang would pick Debug, and libdeflate one for the whole project.
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release)
  endif()
  foreach(setting IN LISTS ARGN)
    string(REPLACE "=" ";" setting ${setting})
    set(${setting})
  endforeach()
  # Its warnings are not Pumice's to mend.
  get_directory_property(options COMPILE_OPTIONS)
  add_compile_options(-w)
  add_subdirectory(${${package}_source} ${PROJECT_BINARY_DIR}/_deps/${package} EXCLUDE_FROM_ALL SYSTEM)
  set_property(DIRECTORY PROPERTY COMPILE_OPTIONS ${options})
endfunction()

# flatc runs during the build, so a cross build compiles it with the host's compiler. It reads one
# small schema, and is not worth optimising.
function(add_flatc)
  include(ExternalProject)
  set(folder ${PROJECT_BINARY_DIR}/_deps/flatc)
  set(program ${folder}/flatc)
  if(CMAKE_HOST_WIN32)
    string(APPEND program .exe)
  endif()
  set(settings -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG= -DFLATBUFFERS_BUILD_TESTS=OFF
               -DFLATBUFFERS_LIBCXX_WITH_CLANG=OFF -DCMAKE_RUNTIME_OUTPUT_DIRECTORY_DEBUG=${folder}
               -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM})
  if(NOT CMAKE_CROSSCOMPILING)
    list(APPEND settings -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER})
  endif()
  ExternalProject_Add(pumice_flatc PREFIX ${folder} SOURCE_DIR ${flatbuffers_source}
                      CMAKE_ARGS ${settings} INSTALL_COMMAND "" BUILD_BYPRODUCTS ${program}
                      BUILD_COMMAND ${CMAKE_COMMAND} --build . --config Debug --target flatc)
  set(FLATC ${program} PARENT_SCOPE)
  set(flatc_target pumice_flatc PARENT_SCOPE)
endfunction()

# Gives what was fetched the targets that find_package would have.
function(add_sources)
  add_headers(CLI11 CLI11::CLI11)
  add_headers(flatbuffers flatbuffers::flatbuffers)
  add_headers(nlohmann_json nlohmann_json::nlohmann_json)
  add_headers(VulkanHeaders Vulkan::Headers)
  # Today's Clang refuses the sources of fmt 10 as C++20.
  add_project(fmt CMAKE_CXX_STANDARD=17 FMT_INSTALL=OFF FMT_MODULE=OFF)
  add_project(glslang BUILD_EXTERNAL=OFF ENABLE_GLSLANG_BINARIES=OFF ENABLE_HLSL=OFF ENABLE_OPT=OFF
              ENABLE_SPVREMAPPER=OFF)
  add_project(GTest INSTALL_GTEST=OFF gtest_force_shared_crt=ON)
  add_project(libdeflate LIBDEFLATE_BUILD_GZIP=OFF LIBDEFLATE_BUILD_SHARED_LIB=OFF)
  add_project(PCRE2 PCRE2_BUILD_PCRE2GREP=OFF PCRE2_BUILD_TESTS=OFF PCRE2_SHOW_REPORT=OFF
              PCRE2_STATIC_PIC=ON PCRE2_SUPPORT_JIT=OFF)
  add_project(utf8proc UTF8PROC_INSTALL=OFF)
  if(glslang_source)
    compile_for_size(glslang)
  endif()
  if(GTest_source)
    foreach(target gtest gmock)
      compile_unoptimised(${target})
    endforeach()
  endif()
  if(PCRE2_source AND NOT TARGET PCRE2::8BIT)
    add_library(PCRE2::8BIT ALIAS pcre2-8-static)
  endif()
  if(utf8proc_source AND NOT TARGET utf8proc::utf8proc)
    add_library(utf8proc::utf8proc ALIAS utf8proc)
  endif()
endfunction()
