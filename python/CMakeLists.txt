file(GLOB extension_sources CONFIGURE_DEPENDS extension/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${extension_sources})
compile_by_folder(_core)
target_link_libraries(_core PRIVATE pumice_objects)
if(LINUX)
  # A process may hold the shared library too, and the two copies must not mix.
  set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
  file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: PyInit__core; local: *; };\n")
  target_link_options(_core PRIVATE LINKER:--version-script=${exports})
  # Debian's pyconfig.h includes a file beside its folder, where a compiler with a sysroot of its own
  # does not look.
  if(Python_INCLUDE_DIRS MATCHES "^/usr/include/")
    target_compile_options(nanobind-static PUBLIC -idirafter/usr/include)
  endif()
endif()

if(SKBUILD)
  install_binary(_core pumice)
  file(GLOB nanobind_license ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE)
  install(FILES ${nanobind_license} DESTINATION ${licenses}/nanobind)
  return()
endif()

# The build folder holds an importable package: the extension beside links to the Python source.
set(package ${CMAKE_CURRENT_BINARY_DIR}/pumice)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(GLOB_RECURSE old_links ${package}/*.py ${package}/*.pyi)
file(REMOVE ${old_links} ${package}/py.typed)
file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     pumice/*.py pumice/*.pyi pumice/py.typed)
foreach(path IN LISTS package_files)
  get_filename_component(folder ${path} DIRECTORY)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${path} ${CMAKE_CURRENT_BINARY_DIR}/${path}
       SYMBOLIC COPY_ON_ERROR)
  install(FILES ${path} DESTINATION python/${folder})
endforeach()

# What pip would write from pyproject.toml, so that torch.compile finds the backend.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/pumice-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: pumice\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\npumice = pumice._dynamo:backend\n")

install_binary(_core python/pumice)
install(DIRECTORY ${metadata} DESTINATION python)
