// Under the thread sanitizer Protobuf's headers add a field to each message, which the messages in
// its library lack. They go by this macro.
#pragma once

#include <absl/base/config.h>

#undef ABSL_HAVE_THREAD_SANITIZER
