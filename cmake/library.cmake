# pumice_objects is all of src/, for what may reach inside: the command line, the Python extension
# and the tests. pumice is the library made of it, which exports only the public API.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
file(GLOB_RECURSE shaders CONFIGURE_DEPENDS src/*.glsl)
file(GLOB_RECURSE schemas CONFIGURE_DEPENDS src/*.fbs)
if(NOT PUMICE_OLDER_LIBSTDCXX)
  list(FILTER sources EXCLUDE REGEX "/older_libstdcxx\\.cpp$")
endif()

set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/embedded.cpp
  COMMAND ${CMAKE_COMMAND} "-DFILES=${shaders}" -DOUTPUT=${generated}/embedded.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${shaders} cmake/embed.cmake
  COMMENT "Embedding shaders"
  VERBATIM)
list(APPEND sources ${generated}/embedded.cpp)

# NAME.fbs becomes "NAME_generated.h".
foreach(schema IN LISTS schemas)
  get_filename_component(name ${schema} NAME_WE)
  add_custom_command(
    OUTPUT ${generated}/${name}_generated.h
    COMMAND ${FLATC} --cpp --cpp-std c++17 --scoped-enums -o ${generated} ${schema}
    DEPENDS ${schema} ${flatc_target}
    VERBATIM)
  list(APPEND sources ${generated}/${name}_generated.h)
endforeach()

# Only on Windows is the code of a static library another.
if(PUMICE_STATIC AND WIN32)
  set(static_definition PUMICE_STATIC)
endif()

function(add_objects name)
  add_library(${name} OBJECT ${ARGN})
  compile_by_folder(${name})
  target_include_directories(${name} PUBLIC include src)
  target_compile_definitions(${name} PUBLIC PUMICE_BUILDING ${static_definition})
  target_link_libraries(${name} PUBLIC fmt::fmt)
  # Parsing these is most of the time that a file takes to compile.
  target_precompile_headers(${name} PRIVATE <algorithm> <filesystem> <functional> <map> <memory>
                            <mutex> <numeric> <optional> <set> <span> <unordered_map> <variant>
                            <fmt/ranges.h>)
endfunction()

# The operator table is half of the code, and each entry runs once per node at load.
file(GLOB_RECURSE operator_sources src/ops/*.cpp)
list(REMOVE_ITEM sources ${operator_sources})
add_objects(pumice_operators ${operator_sources})
compile_for_size(pumice_operators)

# Apart, so that builds with and without the tokenizer's libraries share all other objects.
file(GLOB text_sources src/text/*.cpp)
list(REMOVE_ITEM sources ${text_sources})
if(PUMICE_TOKENIZER)
  list(FILTER text_sources EXCLUDE REGEX "/absent\\.cpp$")
  set(text_libraries PCRE2::8BIT utf8proc::utf8proc)
else()
  set(text_sources ${PROJECT_SOURCE_DIR}/src/text/absent.cpp)
  set(text_libraries "")
endif()
add_objects(pumice_text ${text_sources})
compile_for_size(pumice_text)
target_link_libraries(pumice_text PRIVATE nlohmann_json::nlohmann_json ${text_libraries})

set(system_libraries Threads::Threads ${CMAKE_DL_LIBS})
if(ANDROID)
  list(APPEND system_libraries log)
endif()

add_objects(pumice_objects ${sources})
target_sources(pumice_objects INTERFACE $<TARGET_OBJECTS:pumice_operators>
                                        $<TARGET_OBJECTS:pumice_text>)
target_link_libraries(pumice_objects INTERFACE "$<LINK_ONLY:${text_libraries}>")
target_include_directories(pumice_objects SYSTEM PUBLIC ${generated} ${VMA_INCLUDE_DIR}
                                                        ${flatbuffers_headers})
target_link_libraries(pumice_objects PUBLIC nlohmann_json::nlohmann_json ${deflate} Vulkan::Headers
                                            ${system_libraries})

# Each of these reaches one file, so that builds which differ in them share the other objects.
set_property(SOURCE src/runtime/api/internal.cpp APPEND
             PROPERTY COMPILE_DEFINITIONS PUMICE_VERSION="${PROJECT_VERSION}")
if(PUMICE_GLSLANG)
  set_source_files_properties(
    src/shader/compile.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
    COMPILE_DEFINITIONS "PUMICE_GLSLANG;$<TARGET_PROPERTY:glslang::glslang,INTERFACE_COMPILE_DEFINITIONS>"
    INCLUDE_DIRECTORIES $<TARGET_PROPERTY:glslang::glslang,INTERFACE_INCLUDE_DIRECTORIES>)
  set(glslang_libraries glslang::glslang glslang::glslang-default-resource-limits)
  target_link_libraries(pumice_objects INTERFACE "$<LINK_ONLY:${glslang_libraries}>")
endif()

# These define macros that must come before any header.
file(GLOB own_headers_first src/gpu/vma.cpp src/platform/*.cpp)
set_source_files_properties(${own_headers_first} PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                                                            SKIP_UNITY_BUILD_INCLUSION ON)
# These write JSON, whose library is slow to optimise.
set_source_files_properties(src/shader/shipped.cpp src/runtime/call/describe.cpp PROPERTIES
                            COMPILE_OPTIONS ${for_size} SKIP_PRECOMPILE_HEADERS ON)
# A change to a shader should compile nothing else.
set_source_files_properties(${generated}/embedded.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(PUMICE_STATIC)
  add_library(pumice STATIC)
else()
  add_library(pumice SHARED)
endif()
add_library(pumice::pumice ALIAS pumice)
target_link_libraries(pumice PRIVATE $<BUILD_INTERFACE:pumice_objects>)
target_include_directories(pumice PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_definitions(pumice INTERFACE ${static_definition})
# A project in C alone may not be asked for a C++ standard.
target_compile_features(pumice INTERFACE $<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>)
if(PUMICE_STATIC)
  return()
endif()

# The C ABI is stable, so the name that programs load stays that of the first release.
set_target_properties(pumice PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0.1)
if(MINGW)
  # pumice.dll, as with MSVC.
  set_target_properties(pumice PROPERTIES PREFIX "")
elseif(APPLE)
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.list)
  target_link_options(pumice PRIVATE LINKER:-exported_symbols_list,${exports})
  set_target_properties(pumice PROPERTIES LINK_DEPENDS ${exports})
elseif(LINUX OR ANDROID)
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  target_link_options(pumice PRIVATE LINKER:--version-script=${exports})
  set_target_properties(pumice PROPERTIES LINK_DEPENDS ${exports})
  # A linker with a sysroot does not follow the library's run path to its dependencies.
  target_link_options(pumice INTERFACE
                      $<BUILD_INTERFACE:LINKER:-rpath-link,$<TARGET_FILE_DIR:${deflate}>>)
endif()
