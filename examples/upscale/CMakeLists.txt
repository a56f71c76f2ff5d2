# An application that draws links the Vulkan loader and compiles shaders of its own.
find_library(VULKAN_LOADER vulkan)
find_program(GLSLANG_PROGRAM glslang)
if(NOT VULKAN_LOADER OR NOT GLSLANG_PROGRAM OR NOT PUMICE_GLSLANG OR CMAKE_CROSSCOMPILING)
  return()
endif()

add_executable(upscale main.cpp)
foreach(stage vert frag)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/scene.${stage})
  add_custom_command(
    OUTPUT scene_${stage}.h
    COMMAND ${GLSLANG_PROGRAM} -V --quiet --vn scene_${stage} -o scene_${stage}.h ${source}
    DEPENDS ${source}
    VERBATIM)
  target_sources(upscale PRIVATE scene_${stage}.h)
endforeach()
target_include_directories(upscale PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(upscale PRIVATE pumice Vulkan::Headers ${VULKAN_LOADER} ${deflate})
