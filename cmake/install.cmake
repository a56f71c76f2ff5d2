# What `cmake --install` writes: the library, its headers and the files for find_package(pumice).
# A wheel takes none of them, as the extension and the command hold their own copy of the code.
include(CMakePackageConfigHelpers)

# Libraries from an environment or a package manager's folder go along, into lib/pumice.
set(bundled "")
foreach(target fmt::fmt ${deflate} glslang::glslang glslang::glslang-default-resource-limits
               SPIRV-Tools-opt SPIRV-Tools ${text_libraries})
  if(PUMICE_BUNDLE AND LINUX AND TARGET ${target})
    get_target_property(type ${target} TYPE)
    get_target_property(location ${target} LOCATION)
    if(type STREQUAL "SHARED_LIBRARY" AND NOT location MATCHES "^(/usr)?/lib")
      list(APPEND bundled ${target})
      file(REAL_PATH ${location} file)
      install(FILES ${file} DESTINATION lib/pumice RENAME $<TARGET_SONAME_FILE_NAME:${target}>)
    endif()
  endif()
endforeach()

# The licences of the libraries that are compiled in or go along, where conda has kept them.
set(licenses share/doc/pumice)
if(SKBUILD)
  set(licenses ${SKBUILD_METADATA_DIR}/licenses)
endif()
foreach(package cli11 flatbuffers fmt glslang libdeflate libutf8proc libvulkan-headers
                nlohmann_json pcre2 spirv-tools vulkan-memory-allocator)
  file(GLOB record ${flatbuffers_headers}/../conda-meta/${package}-[0-9]*.json)
  if(record)
    file(READ ${record} text)
    string(JSON folder ERROR_VARIABLE absent GET "${text}" extracted_package_dir)
    install(DIRECTORY ${folder}/info/licenses/ DESTINATION ${licenses}/${package} OPTIONAL)
  endif()
endforeach()

# install_binary(TARGET FOLDER [ARG...]): installs it so that it finds the libraries that it needs.
function(install_binary target folder)
  install(TARGETS ${target} ${ARGN} DESTINATION ${folder})
  # CMake would otherwise make room for the installed run path by padding the built one with empty
  # entries, and to the loader those mean the current folder.
  set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                                             INSTALL_RPATH_USE_LINK_PATH ON)
  if(NOT bundled)
    return()
  endif()
  file(RELATIVE_PATH relative /${folder} /lib/pumice)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/${relative}")
  # The installed copy loses the rest: the libraries' folders, and that of conda's compiler.
  set(file "\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${folder}/$<TARGET_FILE_NAME:${target}>")
  install(CODE "file(RPATH_SET FILE \"${file}\" NEW_RPATH \"\$ORIGIN/${relative}\")")
endfunction()

if(SKBUILD)
  set_target_properties(pumice PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()

install_binary(pumice lib EXPORT pumice INCLUDES DESTINATION include RUNTIME DESTINATION bin
               ARCHIVE DESTINATION lib LIBRARY)
if(bundled)
  target_link_options(pumice INTERFACE
                      $<INSTALL_INTERFACE:LINKER:-rpath-link,$<INSTALL_PREFIX>/lib/pumice>)
endif()
install(DIRECTORY include/pumice DESTINATION include)
install(EXPORT pumice NAMESPACE pumice:: FILE pumiceConfig.cmake DESTINATION lib/cmake/pumice)
write_basic_package_version_file(pumiceConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/pumiceConfigVersion.cmake DESTINATION lib/cmake/pumice)
install(FILES LICENSE DESTINATION share/doc/pumice)
