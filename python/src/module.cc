#include "base/resident.h"
#include "interpreter.h"

NB_MODULE(_core, module) {
  using namespace tailrace::python;
  tailrace::PreferSystemAllocator();
  // What a daemon thread or an operator's closure holds at exit is no leak worth a warning.
  nb::set_leak_warnings(false);
  module.attr("VERSION") = TAILRACE_VERSION;
  BindInterpreter(module);
  BindTopics(module);
  BindPipelines(module);
}
