#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include <arrow/result.h>
#include <arrow/type_fwd.h>
#include <nanobind/nanobind.h>

#include "tailrace/base/status.h"

// What lets the library's threads and Python's share a process. Nothing may wait for the library
// while it holds the GIL, since the library's threads take it to call operators.

namespace tailrace::python {

namespace nb = nanobind;

/// Takes the GIL on any thread, unless the interpreter is shutting down.
class WithGil {
 public:
  WithGil();
  WithGil(const WithGil&) = delete;
  ~WithGil();

  explicit operator bool() const { return taken_; }

 private:
  bool taken_;
  PyGILState_STATE state_{};
};

/// Releases the GIL. A daemon thread that outlives the interpreter stays in the destructor.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

/// For `atexit`: lets calls into Python finish, and refuses further ones from other threads.
void CloseInterpreter();
bool IsInterpreterClosed();

/// A reference that any thread may copy and drop.
using Shared = std::shared_ptr<const nb::object>;
Shared Share(nb::object object);

/// Throws the exception that stands for a failure.
void Raise(const arrow::Status& status);
template <typename T>
T Raise(arrow::Result<T> result) {
  Raise(result.status());
  return std::move(result).ValueUnsafe();
}

/// Calls `work`, which returns a Status or a Result, without the GIL, and raises its failure.
template <typename Work>
auto Unlocked(Work&& work) {
  return Raise([&] {
    const WithoutGil unlocked;
    return Catching(work);
  }());
}

/// An object of the library that takes one call at a time, and may wait while it is destroyed.
template <typename T>
class Exclusive {
 public:
  explicit Exclusive(std::unique_ptr<T> object) : object_(std::move(object)) {}
  Exclusive(const Exclusive&) = delete;
  ~Exclusive() {
    const WithoutGil unlocked;
    object_.reset();
  }

  /// As `Unlocked`, for a `work` that takes the object.
  template <typename Work>
  auto Call(Work&& work) {
    return Unlocked([&]() -> decltype(work(*object_)) {
      if (busy_.exchange(true)) return ConfigFault("this object takes one call at a time");
      auto result = Catching([&] { return work(*object_); });
      busy_ = false;
      return result;
    });
  }

 private:
  std::unique_ptr<T> object_;
  std::atomic<bool> busy_ = false;
};

/// Bytes that are not UTF-8 become escapes.
nb::str Text(std::string_view text);
nb::bytes Bytes(std::string_view bytes);

// Arrow's PyCapsule interface.
nb::capsule ExportSchema(const arrow::Schema& schema);
nb::capsule ExportStream(std::shared_ptr<arrow::RecordBatchReader> reader);
/// Each of these returns the pyarrow object.
nb::object ToPython(std::shared_ptr<arrow::Schema> schema);
nb::object ToPython(std::shared_ptr<arrow::RecordBatch> batch);
nb::object ToPython(std::shared_ptr<arrow::Table> table);
arrow::Result<std::shared_ptr<arrow::Schema>> ImportSchema(nb::handle schema);
arrow::Result<std::shared_ptr<arrow::RecordBatch>> ImportBatch(nb::handle batch);

void BindInterpreter(nb::module_& module);
void BindTopics(nb::module_& module);
void BindPipelines(nb::module_& module);

}  // namespace tailrace::python
