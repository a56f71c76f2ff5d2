add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE pumice)

add_executable(run_model run_model.c)
target_link_libraries(run_model PRIVATE pumice)
set_target_properties(run_model PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
add_executable(decode decode.cpp)
target_link_libraries(decode PRIVATE pumice)

add_executable(denoise denoise.cpp)
target_link_libraries(denoise PRIVATE pumice)

add_executable(complete complete.c)
target_link_libraries(complete PRIVATE pumice)
set_target_properties(complete PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)

add_subdirectory(upscale)
