find_package(GTest REQUIRED)

# tailrace_tests needs no service. tailrace_broker_tests needs the broker that
# TAILRACE_TEST_BROKERS names, so the end-to-end suite runs it, and those of tailrace_simulator's
# tests that are called "real".
function(add_test_binary name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_executable(${name} ${sources})
  group_by_folder(${name})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  # Test bodies gain nothing from optimisation, and compile in half the time without it.
  target_compile_options(${name} PRIVATE -O0)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  target_precompile_headers(${name}
    PRIVATE ${PROJECT_SOURCE_DIR}/cmake/common_headers.h <gmock/gmock.h>)
  target_link_libraries(${name}
    PRIVATE tailrace Parquet::parquet_shared fmt::fmt nlohmann_json::nlohmann_json
            GTest::gmock GTest::gtest_main ${DUCKDB_LIBRARY})
endfunction()

add_test_binary(tailrace_tests unit)
target_link_libraries(tailrace_tests PRIVATE $<LINK_ONLY:protobuf::libprotobuf> ${RDKAFKA_LIBRARY})
add_test_binary(tailrace_broker_tests broker)
add_test_binary(tailrace_simulator sim)
# It runs for hours at a time.
target_compile_options(tailrace_simulator PRIVATE -O1)

# The unit tests run each fuzz target on its seeds. Only the `address` preset has libFuzzer.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.cc)
add_library(tailrace_fuzz_targets OBJECT ${fuzz_sources})
group_by_folder(tailrace_fuzz_targets)
target_compile_options(tailrace_fuzz_targets PRIVATE -O0)
target_include_directories(tailrace_fuzz_targets
  PRIVATE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tailrace_fuzz_targets
  PUBLIC tailrace fmt::fmt $<LINK_ONLY:protobuf::libprotobuf> $<LINK_ONLY:absl::log_globals>)
target_link_libraries(tailrace_tests PRIVATE tailrace_fuzz_targets)
if(TAILRACE_SANITIZE STREQUAL "address")
  add_executable(tailrace_fuzz)
  set_target_properties(tailrace_fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_options(tailrace_fuzz PRIVATE -fsanitize=fuzzer)
  target_link_libraries(tailrace_fuzz PRIVATE tailrace_fuzz_targets)
endif()

# The tests build the examples from outside the tree. This target only shows them to clang-tidy.
file(GLOB_RECURSE examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/*.cc)
if(examples)
  add_library(tailrace_examples OBJECT EXCLUDE_FROM_ALL ${examples})
  set_target_properties(tailrace_examples PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(tailrace_examples PRIVATE tailrace GTest::gtest)
endif()

add_executable(tailrace_avro_oracle oracle/avro_oracle.cc)
set_target_properties(tailrace_avro_oracle PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_options(tailrace_avro_oracle PRIVATE -O0)
target_include_directories(tailrace_avro_oracle PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tailrace_avro_oracle PRIVATE tailrace)
