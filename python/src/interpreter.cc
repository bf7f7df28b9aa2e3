#include "interpreter.h"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include <arrow/c/bridge.h>
#include <arrow/c/helpers.h>
#include <arrow/record_batch.h>
#include <arrow/table.h>

#include "base/log_setup.h"
#include "record/bad_record.h"
#include "tailrace/base/log.h"

namespace tailrace::python {
namespace {

/// Python ends a thread that asks for the GIL during shutdown, which C++ frames do not survive. So
/// every taking of it passes this gate, which closes before then.
class Gate {
 public:
  static Gate& Get() {
    static Gate& gate = *new Gate;  // Threads may outlive static objects.
    return gate;
  }

  bool Enter() {
    const std::scoped_lock lock(mutex_);
    if (closed_ && depth_ == 0) return false;
    inside_ += ++depth_ == 1;
    return true;
  }

  void Leave() {
    const std::scoped_lock lock(mutex_);
    inside_ -= --depth_ == 0;
    left_.notify_all();
  }

  void Close() {
    constexpr std::chrono::seconds kPatience{5};
    std::unique_lock lock(mutex_);
    closed_ = true;
    ++depth_;  // For good: this thread goes on running Python.
    left_.wait_for(lock, kPatience, [&] { return inside_ == 0; });
  }

  bool closed() const { return closed_; }

 private:
  static inline thread_local int depth_ = 0;
  std::mutex mutex_;
  std::condition_variable left_;
  std::atomic<bool> closed_ = false;
  int inside_ = 0;
};

/// Lines wait here for a Python thread, so that no thread needs the GIL to log.
struct LogQueue {
  static constexpr size_t kMaxLines = 10'000;

  static LogQueue& Get() {
    static LogQueue& queue = *new LogQueue;
    return queue;
  }

  std::mutex mutex;
  std::vector<std::pair<LogLevel, std::string>> lines;
};

void QueueLine(LogLevel level, std::string_view line) {
  LogQueue& queue = LogQueue::Get();
  const std::scoped_lock lock(queue.mutex);
  if (queue.lines.size() < LogQueue::kMaxLines) {
    queue.lines.emplace_back(level, line);
  } else {
    queue.lines.back() = {LogLevel::kWarning, "more was logged than could be kept"};
  }
}

nb::list TakeLines() {
  LogQueue& queue = LogQueue::Get();
  std::unique_lock lock(queue.mutex);
  const auto lines = std::exchange(queue.lines, {});
  lock.unlock();
  nb::list taken;
  for (const auto& [level, line] : lines) {
    taken.append(nb::make_tuple(10 * (std::to_underlying(level) + 1), Text(line)));
  }
  return taken;
}

/// Owns a struct of Arrow's C interface, which its reader moves from.
template <typename Struct, typename Export>
nb::capsule MakeCapsule(const char* name, Export fill) {
  auto* contents = new Struct{};
  nb::capsule capsule(contents, name, [](void* pointer) noexcept {
    auto* own = static_cast<Struct*>(pointer);
    if (own->release) own->release(own);
    delete own;
  });
  Raise(fill(contents));
  return capsule;
}

template <typename Struct>
Struct* OpenCapsule(nb::handle capsule, const char* name) {
  void* contents = PyCapsule_GetPointer(capsule.ptr(), name);
  if (contents == nullptr) throw nb::python_error();
  return static_cast<Struct*>(contents);
}

// What pyarrow's constructors are given.
struct SchemaSource {
  std::shared_ptr<arrow::Schema> schema;
};
struct BatchSource {
  std::shared_ptr<arrow::RecordBatch> batch;
};
struct TableSource {
  std::shared_ptr<arrow::Table> table;
};

nb::object Pyarrow(const char* function) { return nb::module_::import_("pyarrow").attr(function); }

}  // namespace

WithGil::WithGil() : taken_(Gate::Get().Enter()) {
  if (taken_) state_ = PyGILState_Ensure();
}

WithGil::~WithGil() {
  if (!taken_) return;
  PyGILState_Release(state_);
  Gate::Get().Leave();
}

WithoutGil::~WithoutGil() {
  while (!Gate::Get().Enter()) std::this_thread::sleep_for(std::chrono::hours(1));
  PyEval_RestoreThread(state_);
  Gate::Get().Leave();
}

void CloseInterpreter() {
  const WithoutGil unlocked;
  Gate::Get().Close();
  FlushLog();
}

bool IsInterpreterClosed() { return Gate::Get().closed(); }

Shared Share(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* own) {
            const WithGil gil;
            if (!gil) own->release();
            delete own;
          }};
}

void Raise(const arrow::Status& status) {
  if (status.ok()) return;
  const nb::module_ errors = nb::module_::import_("tailrace._errors");
  const nb::str message = Text(Redact(status.message()));
  nb::object error;
  if (const auto* record = dynamic_cast<const BadRecord*>(status.detail().get())) {
    error =
        errors.attr("BadRecordError")(message, Text(record->origin.topic), record->origin.partition,
                                      record->offset, Text(ReasonName(record->reason)));
  } else {
    const Failure failure = FailureOf(status);
    error = errors.attr(failure == Failure::kConfig      ? "ConfigError"
                        : failure == Failure::kRetryable ? "UnavailableError"
                                                         : "Error")(message);
  }
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

nb::str Text(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.begin(), std::ssize(text), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

nb::bytes Bytes(std::string_view bytes) { return nb::bytes(bytes.data(), bytes.size()); }

nb::capsule ExportSchema(const arrow::Schema& schema) {
  return MakeCapsule<ArrowSchema>("arrow_schema",
                                  [&](auto* out) { return arrow::ExportSchema(schema, out); });
}

nb::capsule ExportStream(std::shared_ptr<arrow::RecordBatchReader> reader) {
  return MakeCapsule<ArrowArrayStream>("arrow_array_stream", [&](auto* out) {
    return arrow::ExportRecordBatchReader(std::move(reader), out);
  });
}

nb::object ToPython(std::shared_ptr<arrow::Schema> schema) {
  return schema ? Pyarrow("schema")(SchemaSource{std::move(schema)}) : nb::none();
}

nb::object ToPython(std::shared_ptr<arrow::RecordBatch> batch) {
  return batch ? Pyarrow("record_batch")(BatchSource{std::move(batch)}) : nb::none();
}

nb::object ToPython(std::shared_ptr<arrow::Table> table) {
  return Pyarrow("table")(TableSource{std::move(table)});
}

arrow::Result<std::shared_ptr<arrow::Schema>> ImportSchema(nb::handle schema) {
  const nb::object capsule = schema.attr("__arrow_c_schema__")();
  return arrow::ImportSchema(OpenCapsule<ArrowSchema>(capsule, "arrow_schema"));
}

arrow::Result<std::shared_ptr<arrow::RecordBatch>> ImportBatch(nb::handle batch) {
  const nb::object capsules = batch.attr("__arrow_c_array__")();
  return arrow::ImportRecordBatch(OpenCapsule<ArrowArray>(capsules[1], "arrow_array"),
                                  OpenCapsule<ArrowSchema>(capsules[0], "arrow_schema"));
}

void BindInterpreter(nb::module_& module) {
  const auto requested = nb::arg("requested_schema") = nb::none();
  nb::class_<SchemaSource>(module, "_SchemaSource")
      .def("__arrow_c_schema__", [](SchemaSource& self) { return ExportSchema(*self.schema); });
  nb::class_<BatchSource>(module, "_BatchSource")
      .def(
          "__arrow_c_array__",
          [](BatchSource& self, nb::handle) {
            const auto fill = [&](auto* out) { return arrow::ExportRecordBatch(*self.batch, out); };
            return nb::make_tuple(ExportSchema(*self.batch->schema()),
                                  MakeCapsule<ArrowArray>("arrow_array", fill));
          },
          requested);
  nb::class_<TableSource>(module, "_TableSource")
      .def(
          "__arrow_c_stream__",
          [](TableSource& self, nb::handle) {
            return ExportStream(std::make_shared<arrow::TableBatchReader>(self.table));
          },
          requested);
  module.def("take_logs", TakeLines);
  module.def("close", CloseInterpreter);
  SetLogHandler(QueueLine);
  Raise(ChooseLogLevel("debug"));  // `logging` chooses.
}

}  // namespace tailrace::python
