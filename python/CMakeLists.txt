find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)

file(GLOB sources CONFIGURE_DEPENDS src/*.cc)
nanobind_add_module(tailrace_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN tailrace
  ${sources} ${PROJECT_SOURCE_DIR}/src/cli/serving.cc)
group_by_folder(tailrace_python)
set_target_properties(tailrace_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/tailrace)
# nanobind's own sources are not ours to tidy, or to build in one piece.
set_target_properties(nanobind-static-abi3 PROPERTIES
  EXPORT_COMPILE_COMMANDS OFF COMPILE_WARNING_AS_ERROR OFF UNITY_BUILD OFF)
target_include_directories(tailrace_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(tailrace_python PRIVATE TAILRACE_VERSION="${PROJECT_VERSION}")
target_link_libraries(tailrace_python PRIVATE tailrace fmt::fmt)

# With these links, PYTHONPATH=build/release/python imports the package as it is in the checkout.
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} tailrace/*.*)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/tailrace)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${CMAKE_CURRENT_BINARY_DIR}/${module} SYMBOLIC)
endforeach()
