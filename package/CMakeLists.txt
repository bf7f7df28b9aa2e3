# What scikit-build-core builds. The wheel holds the files of `make build`, so they are compiled
# once, and with the flags that they were tested under.
cmake_minimum_required(VERSION 3.29)
project(TailraceWheel LANGUAGES NONE)

find_package(Python 3.12 REQUIRED COMPONENTS Interpreter)
cmake_path(GET PROJECT_SOURCE_DIR PARENT_PATH root)

# The environment is the one that pip runs in, or under, unless TAILRACE_ENV names another.
set(env "$ENV{TAILRACE_ENV}")
if(NOT env)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(sys.base_prefix, end='')"
    OUTPUT_VARIABLE env COMMAND_ERROR_IS_FATAL ANY)
endif()
if(NOT EXISTS "${env}/lib/librdkafka.so")
  message(FATAL_ERROR "${env} is not Tailrace's environment, which has its compiler and libraries. "
    "Run `make package` in a clone and install the wheel from dist/, or run `make env` there and "
    "use build/env/bin/pip.")
endif()

# pip may be running from the environment, so make must not create it again.
add_custom_target(tailrace ALL USES_TERMINAL VERBATIM
  COMMAND make --directory ${root} --assume-old=env TAILRACE_ENV=${env} build)

install(CODE "execute_process(
  COMMAND [[${env}/bin/python]] -E -m package --fill-wheel \"\${CMAKE_INSTALL_PREFIX}/tailrace\"
  WORKING_DIRECTORY [[${root}]] COMMAND_ERROR_IS_FATAL ANY)")
install(FILES _tailrace_command.py DESTINATION .)
