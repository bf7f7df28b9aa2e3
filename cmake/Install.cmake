# `cmake --install` gives the library, the binary, the public headers and find_package(Tailrace).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(Tailrace::tailrace ALIAS tailrace)

# Installed files find our library beside them, and its dependencies where they were linked.
file(RELATIVE_PATH library_from_binary
  ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
cmake_path(GET DUCKDB_LIBRARY PARENT_PATH dependencies)
set_target_properties(tailrace PROPERTIES INSTALL_RPATH "${dependencies}")
set_target_properties(tailrace_cli
  PROPERTIES INSTALL_RPATH "$ORIGIN/${library_from_binary};${dependencies}")
# conda's linker would look for them under its sysroot.
target_link_options(tailrace INTERFACE "LINKER:-rpath-link=${dependencies}")

install(TARGETS tailrace EXPORT TailraceTargets)
install(TARGETS tailrace_cli)
install(DIRECTORY include/tailrace DESTINATION include)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Tailrace)
install(EXPORT TailraceTargets NAMESPACE Tailrace:: DESTINATION ${package_dir})
configure_package_config_file(cmake/TailraceConfig.cmake.in TailraceConfig.cmake
  INSTALL_DESTINATION ${package_dir})
# Before 1.0, a minor release may change the API.
write_basic_package_version_file(TailraceConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/TailraceConfig.cmake
              ${PROJECT_BINARY_DIR}/TailraceConfigVersion.cmake
        DESTINATION ${package_dir})
