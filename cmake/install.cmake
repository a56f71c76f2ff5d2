# What `cmake --install` writes: the library, its headers and the files for find_package(pumice).
# A wheel takes none of them, as the extension and the command hold their own copy of the code.
include(CMakePackageConfigHelpers)

# Libraries from an environment or a package manager's folder go along, into lib/pumice.
set(libraries fmt::fmt ${deflate} ${glslang_libraries} ${text_libraries})
set(bundled "")
foreach(target ${libraries} SPIRV-Tools-opt SPIRV-Tools)
  if(NOT PUMICE_BUNDLE OR NOT LINUX OR NOT TARGET ${target})
    continue()
  endif()
  get_target_property(type ${target} TYPE)
  get_target_property(imported ${target} IMPORTED)
  if(imported AND type STREQUAL "SHARED_LIBRARY")
    get_target_property(location ${target} LOCATION)
    if(NOT location MATCHES "^(/usr)?/lib")
      list(APPEND bundled ${target})
      file(REAL_PATH ${location} file)
      install(FILES ${file} DESTINATION lib/pumice RENAME $<TARGET_SONAME_FILE_NAME:${target}>)
    endif()
  endif()
endforeach()

# The licences of the libraries that are compiled in or go along: from their sources, or where vcpkg
# or conda has kept them.
set(licenses share/doc/pumice)
if(SKBUILD)
  set(licenses ${SKBUILD_METADATA_DIR}/licenses)
endif()
list(REMOVE_ITEM packages GTest)
foreach(package IN LISTS packages)
  if(${package}_source)
    set(source ${${package}_source})
    file(GLOB texts LIST_DIRECTORIES false ${source}/LICEN[CS]E* ${source}/LICENSES/* ${source}/COPYING)
    install(FILES ${texts} DESTINATION ${licenses}/${package})
  endif()
endforeach()
if(VCPKG_TARGET_TRIPLET)
  install(DIRECTORY ${VCPKG_INSTALLED_DIR}/${VCPKG_TARGET_TRIPLET}/share/ DESTINATION ${licenses}
          FILES_MATCHING PATTERN copyright)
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
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "STATIC_LIBRARY")
    return()
  elseif(WIN32)
    # Windows has no run path, and looks beside the program or the Python extension.
    string(REGEX REPLACE "^lib$" bin beside ${folder})
    install(FILES "$<FILTER:$<TARGET_RUNTIME_DLLS:${target}>,EXCLUDE,/python3[^/]*$>"
            DESTINATION ${beside})
    return()
  endif()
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
if(PUMICE_STATIC)
  # A program links the libraries too: those built here go along, and the others are found again.
  foreach(target IN LISTS libraries)
    get_target_property(imported ${target} IMPORTED)
    if(NOT imported)
      install(FILES $<TARGET_FILE:${target}> DESTINATION lib/pumice)
      set(target "$<INSTALL_PREFIX>/lib/pumice/$<TARGET_FILE_NAME:${target}>")
    endif()
    target_link_libraries(pumice PRIVATE $<INSTALL_INTERFACE:${target}>)
  endforeach()
  target_link_libraries(pumice PRIVATE ${system_libraries})
  set(found_again "")
  foreach(package fmt libdeflate glslang PCRE2 utf8proc)
    if(package IN_LIST packages AND NOT ${package}_source)
      list(APPEND found_again ${package})
    endif()
  endforeach()
elseif(bundled)
  target_link_options(pumice INTERFACE
                      $<INSTALL_INTERFACE:LINKER:-rpath-link,$<INSTALL_PREFIX>/lib/pumice>)
endif()
install(DIRECTORY include/pumice DESTINATION include)
install(EXPORT pumice NAMESPACE pumice:: FILE pumiceTargets.cmake DESTINATION lib/cmake/pumice)
configure_file(cmake/pumiceConfig.cmake.in pumiceConfig.cmake @ONLY)
write_basic_package_version_file(pumiceConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/pumiceConfig.cmake ${PROJECT_BINARY_DIR}/pumiceConfigVersion.cmake
        DESTINATION lib/cmake/pumice)
install(FILES LICENSE DESTINATION share/doc/pumice)

# The target `package` writes all that into one archive.
if(PROJECT_IS_TOP_LEVEL AND WIN32)
  set(CPACK_GENERATOR ZIP)
  set(CPACK_PACKAGE_FILE_NAME pumice-${PROJECT_VERSION}-windows-${CMAKE_SYSTEM_PROCESSOR})
  string(TOLOWER ${CPACK_PACKAGE_FILE_NAME} CPACK_PACKAGE_FILE_NAME)
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
