function(add_tests name)
  add_executable(${name} EXCLUDE_FROM_ALL ${ARGN})
  target_link_libraries(${name} PRIVATE pumice_objects GTest::gmock GTest::gtest_main)
  target_compile_definitions(${name} PRIVATE PUMICE_TEST_DATA="tests/data")
endfunction()

file(GLOB_RECURSE tests CONFIGURE_DEPENDS tests/cpp/*.cpp)
add_tests(pumice_tests ${tests})
compile_by_folder(pumice_tests)
compile_unoptimised(pumice_tests)

# For ThreadSanitizer: the lock of the layer that injects faults would hide races from it.
add_tests(pumice_thread_tests tests/cpp/runtime/threads_test.cpp tests/cpp/runtime/calls_test.cpp
          tests/cpp/runtime/adoption_test.cpp)
