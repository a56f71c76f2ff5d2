find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB extension_sources CONFIGURE_DEPENDS extension/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${extension_sources})
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_core PRIVATE pumice fmt::fmt)

# The build folder holds an importable package: the extension beside links to the Python source.
set(package ${CMAKE_CURRENT_BINARY_DIR}/pumice)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB package_files CONFIGURE_DEPENDS pumice/*.py pumice/*.pyi pumice/py.typed)
foreach(path IN LISTS package_files)
  get_filename_component(name ${path} NAME)
  file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC COPY_ON_ERROR)
endforeach()

# What pip would write from pyproject.toml, so that torch.compile finds the backend.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/pumice-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: pumice\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\npumice = pumice._dynamo:backend\n")

set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/../../lib")
install(TARGETS _core DESTINATION python/pumice)
install(FILES ${package_files} DESTINATION python/pumice)
install(DIRECTORY ${metadata} DESTINATION python)
