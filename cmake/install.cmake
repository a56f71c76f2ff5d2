# What `cmake --install` writes: the library, its headers and the files for find_package(pumice).
# A wheel takes none of them, as the extension and the command hold their own copy of the code.
include(CMakePackageConfigHelpers)

# Libraries from an environment or a package manager's folder go along, into lib/pumice.
set(bundled "")
foreach(target fmt::fmt ${deflate} glslang::glslang glslang::glslang-default-resource-limits
               SPIRV-Tools-opt SPIRV-Tools)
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

# Lets a target that is installed in this folder find the libraries that it needs.
function(set_run_path target folder)
  if(bundled)
    file(RELATIVE_PATH to_bundled /${folder} /lib/pumice)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/${to_bundled}")
  else()
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endfunction()

if(SKBUILD)
  set_target_properties(pumice PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()

set_run_path(pumice lib)
install(TARGETS pumice EXPORT pumice LIBRARY DESTINATION lib ARCHIVE DESTINATION lib
        RUNTIME DESTINATION bin INCLUDES DESTINATION include)
if(bundled)
  target_link_options(pumice INTERFACE
                      $<INSTALL_INTERFACE:LINKER:-rpath-link,$<INSTALL_PREFIX>/lib/pumice>)
endif()
install(DIRECTORY include/pumice DESTINATION include)
install(EXPORT pumice NAMESPACE pumice:: FILE pumiceConfig.cmake DESTINATION lib/cmake/pumice)
write_basic_package_version_file(pumiceConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/pumiceConfigVersion.cmake DESTINATION lib/cmake/pumice)
install(FILES LICENSE DESTINATION share/doc/pumice)
