# A project of its own, as libFuzzer needs Clang and only the readers are built. See run.py.
cmake_minimum_required(VERSION 3.25)
project(pumice_fuzzers LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
get_filename_component(root ../.. ABSOLUTE)

find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(flatbuffers CONFIG REQUIRED)
find_package(libdeflate CONFIG REQUIRED)
find_package(PCRE2 CONFIG REQUIRED)
find_package(utf8proc CONFIG REQUIRED)

set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
# Coverage of the JSON parser's own code would only draw the search away from the readers.
set(coverage -fsanitize=fuzzer-no-link
             -fsanitize-coverage-ignorelist=${PROJECT_SOURCE_DIR}/not_covered.txt)
add_compile_options(-O1 -gline-tables-only ${sanitizers} ${coverage})
add_compile_definitions(PUMICE_BUILDING _GLIBCXX_ASSERTIONS)
add_link_options(-fsanitize=fuzzer ${sanitizers})

set(schema ${root}/src/formats/pte/executorch.fbs)
add_custom_command(
  OUTPUT executorch_generated.h
  COMMAND flatbuffers::flatc --cpp --cpp-std c++17 --scoped-enums ${schema}
  DEPENDS ${schema}
  VERBATIM)

file(GLOB_RECURSE formats CONFIGURE_DEPENDS ${root}/src/formats/*.cpp)
file(GLOB_RECURSE ir CONFIGURE_DEPENDS ${root}/src/ir/*.cpp)
add_library(readers STATIC ${formats} ${ir} ${root}/src/platform/file.cpp
                           ${root}/src/platform/threads.cpp
                           ${PROJECT_BINARY_DIR}/executorch_generated.h ${PROJECT_SOURCE_DIR}/fuzz.cpp
                           ${PROJECT_SOURCE_DIR}/mutate_json.cpp)
target_include_directories(readers PUBLIC ${root}/include ${root}/src ${PROJECT_BINARY_DIR})
target_link_libraries(readers PUBLIC fmt::fmt nlohmann_json::nlohmann_json flatbuffers::flatbuffers
                                     libdeflate::libdeflate_shared)

include(${root}/cmake/unity.cmake)
compile_by_folder(readers)
# They only build sizes here, and tests/cpp/ir/simplifier_fuzz_test.cpp is their own fuzzer.
set_source_files_properties(${ir} PROPERTIES COMPILE_OPTIONS "-O0;-fno-sanitize=fuzzer-no-link")

foreach(name arrays pt2 pte sizes)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE readers)
endforeach()

file(GLOB text CONFIGURE_DEPENDS ${root}/src/text/*.cpp)
list(REMOVE_ITEM text ${root}/src/text/absent.cpp)
add_executable(tokenizer ${PROJECT_SOURCE_DIR}/tokenizer.cpp ${text} ${root}/src/platform/clock.cpp)
compile_by_folder(tokenizer)
target_link_libraries(tokenizer PRIVATE readers PCRE2::8BIT utf8proc::utf8proc)
