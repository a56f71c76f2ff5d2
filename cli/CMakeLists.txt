find_package(CLI11 CONFIG REQUIRED)

file(GLOB cli_sources CONFIGURE_DEPENDS *.cpp)
add_executable(pumice_cli ${cli_sources})
set_target_properties(pumice_cli PROPERTIES OUTPUT_NAME pumice INSTALL_RPATH "$ORIGIN/../lib")
target_include_directories(pumice_cli PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(pumice_cli PRIVATE pumice CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
install(TARGETS pumice_cli DESTINATION bin)
