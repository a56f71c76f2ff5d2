cmake_minimum_required(VERSION 3.20)
project(app C CXX)

find_package(pumice REQUIRED)
link_libraries(pumice::pumice -static)
add_executable(run_model run_model.c)
add_executable(errors errors.cpp)
