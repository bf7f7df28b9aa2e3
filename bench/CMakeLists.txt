add_executable(tailrace_bench_filter EXCLUDE_FROM_ALL filter_api.cc)
set_target_properties(tailrace_bench_filter PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# The same allocator as the binary that it is compared with.
target_link_libraries(tailrace_bench_filter PRIVATE ${JEMALLOC_LIBRARY} tailrace)

add_executable(tailrace_bench_decode EXCLUDE_FROM_ALL decode.cc)
set_target_properties(tailrace_bench_decode PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(tailrace_bench_decode PRIVATE ${JEMALLOC_LIBRARY} tailrace)

add_executable(tailrace_bench_commits EXCLUDE_FROM_ALL commits.cc)
set_target_properties(tailrace_bench_commits PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(tailrace_bench_commits PRIVATE ${JEMALLOC_LIBRARY} tailrace)
