cmake_minimum_required(VERSION 3.29)
project(Tailrace VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# Options structs are filled with designated initialisers that leave most fields at their default.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# Without it, ccache passes over files that use precompiled headers.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)

include(cmake/Sanitize.cmake)
include(cmake/Unity.cmake)

find_package(absl REQUIRED)
find_package(Arrow 25 REQUIRED)
find_package(ArrowCompute REQUIRED)
find_package(Parquet REQUIRED)
find_package(CLI11 REQUIRED)
find_package(cpr REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(roaring REQUIRED)
find_package(simdjson REQUIRED)
find_package(spdlog REQUIRED)
find_package(SQLiteCpp REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(ZLIB REQUIRED)
find_library(DUCKDB_LIBRARY duckdb REQUIRED)
find_library(PQ_LIBRARY pq REQUIRED)
find_library(RDKAFKA_LIBRARY rdkafka REQUIRED)
find_library(UUID_LIBRARY uuid REQUIRED)
# A sanitizer has its own allocator.
if(NOT TAILRACE_SANITIZE)
  find_library(JEMALLOC_LIBRARY jemalloc REQUIRED)
endif()

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cc)
file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cc)
list(REMOVE_ITEM library_sources ${cli_sources})

add_library(tailrace SHARED ${library_sources})
group_by_folder(tailrace)
target_compile_features(tailrace PUBLIC cxx_std_23)
target_compile_options(tailrace PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
target_compile_options(tailrace PRIVATE ${fuzzer_coverage})
# Vectorised, the comparison of two words goes through memory.
set_source_files_properties(src/codec/json_reader.cc PROPERTIES COMPILE_OPTIONS -fno-tree-vectorize)
target_precompile_headers(tailrace PRIVATE cmake/common_headers.h)
target_link_options(tailrace PRIVATE LINKER:-Bsymbolic-functions)
target_include_directories(tailrace
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE src)
target_link_libraries(tailrace
  PUBLIC Arrow::arrow_shared ArrowCompute::arrow_compute_shared nlohmann_json::nlohmann_json
  PRIVATE Parquet::parquet_shared cpr::cpr fmt::fmt OpenSSL::Crypto simdjson::simdjson
          spdlog::spdlog SQLiteCpp tomlplusplus::tomlplusplus ZLIB::ZLIB
          ${DUCKDB_LIBRARY} ${PQ_LIBRARY} ${RDKAFKA_LIBRARY} ${UUID_LIBRARY})
# They are on no hot path, and optimising their HTTP server takes a minute.
set_source_files_properties(src/http/server.cc src/registry/loopback.cc
  PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
# Their headers lie beside the others, and their flags only matter on Windows.
target_link_libraries(tailrace
  PRIVATE $<LINK_ONLY:protobuf::libprotobuf> $<LINK_ONLY:roaring::roaring>
          $<LINK_ONLY:absl::flat_hash_map> $<LINK_ONLY:absl::hash>
          $<LINK_ONLY:prometheus-cpp::core>)

add_executable(tailrace_cli ${cli_sources})
group_by_folder(tailrace_cli)
set_target_properties(tailrace_cli PROPERTIES OUTPUT_NAME tailrace)
target_include_directories(tailrace_cli PRIVATE src)
target_precompile_headers(tailrace_cli PRIVATE cmake/common_headers.h)
target_compile_definitions(tailrace_cli PRIVATE TAILRACE_VERSION="${PROJECT_VERSION}")
# librdkafka allocates each record on one thread and frees it on another, which glibc does slowly.
target_link_libraries(tailrace_cli
  PRIVATE ${JEMALLOC_LIBRARY} tailrace CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)

include(cmake/Install.cmake)

option(TAILRACE_BUILD_PYTHON "Build the Python package" ${PROJECT_IS_TOP_LEVEL})
if(TAILRACE_BUILD_PYTHON)
  add_subdirectory(python)
endif()

option(TAILRACE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
if(TAILRACE_BUILD_TESTS)
  add_subdirectory(bench)
  add_subdirectory(tests)
endif()
