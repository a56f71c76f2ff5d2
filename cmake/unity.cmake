# compile_by_folder(TARGET) compiles the target's sources of each folder as one file. They parse the
# same headers and instantiate the same templates, which is most of what a small file costs. Names in
# anonymous namespaces must therefore differ within a folder.
function(compile_by_folder target)
  # Relative paths let ccache share the objects between checkouts.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP
                                             UNITY_BUILD_RELOCATABLE ON)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/..)
    string(MAKE_C_IDENTIFIER "${folder}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
