#include <nanobind/nanobind.h>

NB_MODULE(_core, module) { module.attr("VERSION") = TAILRACE_VERSION; }
