find_package(executorch 1.6 CONFIG REQUIRED)

# It holds its own copy of the code, and exports nothing: being loaded registers it.
file(GLOB delegate_sources CONFIGURE_DEPENDS *.cpp)
add_library(pumice_executorch SHARED ${delegate_sources})
add_library(pumice::executorch ALIAS pumice_executorch)
compile_by_folder(pumice_executorch)
set_target_properties(pumice_executorch PROPERTIES EXPORT_NAME executorch)
target_link_libraries(pumice_executorch PRIVATE pumice_objects executorch::runtime)
target_link_options(
  pumice_executorch
  PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  # A linker would otherwise drop a library that the program never calls.
  INTERFACE LINKER:--push-state,--no-as-needed,$<TARGET_FILE:pumice::executorch>,--pop-state
            $<BUILD_INTERFACE:LINKER:-rpath-link,$<TARGET_FILE_DIR:${deflate}>>
            $<INSTALL_INTERFACE:LINKER:-rpath-link,$<INSTALL_PREFIX>/lib/pumice>)
install_binary(pumice_executorch lib EXPORT pumice LIBRARY)
