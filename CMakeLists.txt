cmake_minimum_required(VERSION 3.25)
project(pumice VERSION 0.1.0 DESCRIPTION "Runs PyTorch models on any Vulkan GPU" LANGUAGES CXX)

option(PUMICE_CLI "Build the command line" ON)
option(PUMICE_PYTHON "Build the Python package" ON)
option(PUMICE_EXAMPLES "Build the C++ example" ON)
option(PUMICE_TESTS "Build the C++ tests" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(NOT MSVC)
  add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
  # Without a build type: optimised, with assertions and without debug information.
  add_compile_options($<$<CONFIG:>:-O2>)
endif()

find_package(Threads REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(flatbuffers CONFIG REQUIRED)
find_package(libdeflate CONFIG REQUIRED)
find_package(glslang CONFIG REQUIRED)
find_package(VulkanHeaders CONFIG REQUIRED)
find_path(VMA_INCLUDE_DIR vk_mem_alloc.h PATH_SUFFIXES vma REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
file(GLOB_RECURSE shaders CONFIGURE_DEPENDS src/*.glsl)
file(GLOB_RECURSE schemas CONFIGURE_DEPENDS src/*.fbs)

set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/embedded.cpp
  COMMAND ${CMAKE_COMMAND} "-DFILES=${shaders}" -DOUTPUT=${generated}/embedded.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${shaders} cmake/embed.cmake
  COMMENT "Embedding shaders"
  VERBATIM)
if(shaders)
  list(APPEND sources ${generated}/embedded.cpp)
endif()

# NAME.fbs becomes "NAME_generated.h".
foreach(schema IN LISTS schemas)
  get_filename_component(name ${schema} NAME_WE)
  add_custom_command(
    OUTPUT ${generated}/${name}_generated.h
    COMMAND flatbuffers::flatc --cpp --cpp-std c++17 --scoped-enums -o ${generated} ${schema}
    DEPENDS ${schema}
    VERBATIM)
  list(APPEND sources ${generated}/${name}_generated.h)
endforeach()

# Compiled once, for the shared library and for the tests, which reach its hidden symbols.
add_library(pumice_objects OBJECT ${sources})
target_include_directories(pumice_objects PUBLIC include src)
target_include_directories(pumice_objects SYSTEM PUBLIC ${generated} ${VMA_INCLUDE_DIR})
target_compile_definitions(pumice_objects PUBLIC PUMICE_BUILDING PUMICE_VERSION="${PROJECT_VERSION}")
target_link_libraries(
  pumice_objects
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json flatbuffers::flatbuffers libdeflate::libdeflate_shared
         glslang::glslang glslang::glslang-default-resource-limits Vulkan::Headers
         Threads::Threads ${CMAKE_DL_LIBS})

# Parsing these is most of the time that a file takes to compile.
target_precompile_headers(pumice_objects PRIVATE <algorithm> <filesystem> <functional> <map> <memory>
                          <mutex> <numeric> <optional> <set> <span> <unordered_map> <variant> <fmt/ranges.h>)
set(vulkan_sources ${sources})
list(FILTER vulkan_sources INCLUDE REGEX "/src/gpu/")
# These define macros that must come before any header.
set_source_files_properties(${vulkan_sources} src/platform/file.cpp src/platform/system.cpp
                            PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

add_library(pumice SHARED)
target_link_libraries(pumice PRIVATE pumice_objects)
target_include_directories(pumice PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(pumice PUBLIC cxx_std_20)
if(LINUX)
  # A linker with a sysroot does not follow the library's run path to its dependencies.
  target_link_options(pumice INTERFACE
                      $<BUILD_INTERFACE:LINKER:-rpath-link,$<TARGET_FILE_DIR:glslang::glslang>>)
endif()
set_target_properties(pumice PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS pumice LIBRARY DESTINATION lib)
install(DIRECTORY include/pumice DESTINATION include)

if(PUMICE_CLI)
  add_subdirectory(cli)
endif()
if(PUMICE_PYTHON)
  add_subdirectory(python)
endif()
if(PUMICE_EXAMPLES)
  add_subdirectory(examples)
endif()

file(GLOB tests CONFIGURE_DEPENDS tests/cpp/*.cpp)
if(PUMICE_TESTS AND tests)
  find_package(GTest CONFIG REQUIRED)
  add_executable(pumice_tests EXCLUDE_FROM_ALL ${tests})
  target_link_libraries(pumice_tests PRIVATE pumice_objects GTest::gmock GTest::gtest_main)
  target_compile_definitions(pumice_tests PRIVATE PUMICE_TEST_DATA="tests/data")
  # Test bodies run once, so optimising them only slows the build.
  target_compile_options(pumice_tests PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang>:-O0>)
endif()
