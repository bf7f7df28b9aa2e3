# The flags of the `address` and `thread` presets, which need clang.
include_guard()

set(TAILRACE_SANITIZE "" CACHE STRING "address (with undefined behaviour and the fuzzer) or thread")

if(TAILRACE_SANITIZE STREQUAL "address")
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  # For the code that guides the fuzzer.
  set(fuzzer_coverage -fsanitize=fuzzer-no-link)
elseif(TAILRACE_SANITIZE STREQUAL "thread")
  set(sanitizers -fsanitize=thread)
  add_compile_options("SHELL:-include ${CMAKE_CURRENT_LIST_DIR}/unsanitized_layouts.h")
elseif(TAILRACE_SANITIZE)
  message(FATAL_ERROR "TAILRACE_SANITIZE is \"${TAILRACE_SANITIZE}\". Use address or thread")
else()
  return()
endif()

add_compile_options(${sanitizers} -fno-omit-frame-pointer)
add_link_options(${sanitizers})
# The first checks indexes into views and vectors, which may stay inside their allocation. The
# second keeps Abseil's tables laid out as they are in its library, which has no sanitizer.
add_compile_definitions(_GLIBCXX_ASSERTIONS NDEBUG_SANITIZER)
