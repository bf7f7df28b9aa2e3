// `read` and `write`.

#include <array>
#include <chrono>
#include <csignal>
#include <future>
#include <thread>

#include <arrow/record_batch.h>
#include <nanobind/stl/string.h>

#include "interpreter.h"
#include "pipeline/keywords.h"
#include "tailrace/base/log.h"

namespace tailrace::python {
namespace {

/// Counts Ctrl-C for the threads that Python does not tell, and passes it on to the handler that
/// was in force, which may be another library's.
class Interrupts {
 public:
  /// Needs the GIL. Does nothing if the signal has no handler.
  static void Watch() {
    // One for each handler met, since whoever replaces ours may call it or put it back later.
    constexpr std::array kOurs = {Handle<0>, Handle<1>, Handle<2>, Handle<3>};
    struct sigaction now{};
    sigaction(SIGINT, nullptr, &now);
    if (now.sa_handler == SIG_DFL || now.sa_handler == SIG_IGN ||
        std::ranges::contains(kOurs, now.sa_sigaction)) {
      return;
    }
    for (size_t index = 0; index < kOurs.size(); ++index) {
      if (!theirs_[index].sa_handler) theirs_[index] = now;
      if (theirs_[index].sa_handler != now.sa_handler) continue;
      now.sa_sigaction = kOurs[index];
      now.sa_flags |= SA_SIGINFO;
      sigaction(SIGINT, &now, nullptr);
      return;
    }
  }

  static int count() { return count_; }

 private:
  template <int kIndex>
  static void Handle(int number, siginfo_t* info, void* context) {
    ++count_;
    const struct sigaction& next = theirs_[kIndex];
    (next.sa_flags & SA_SIGINFO) != 0 ? next.sa_sigaction(number, info, context)
                                      : next.sa_handler(number);
  }

  static inline std::array<struct sigaction, 4> theirs_{};
  static inline std::atomic<int> count_ = 0;
};

bool IsPythonThread() { return PyGILState_GetThisThreadState() != nullptr; }

/// Calls `work` without the GIL, whether or not this thread has it.
template <typename Work>
arrow::Status Freely(Work work) {
  if (!IsPythonThread()) return Catching(work);
  const WithGil gil;
  if (!gil) return arrow::Status::Cancelled("Python is shutting down");
  const WithoutGil unlocked;
  return Catching(work);
}

/// Has the main thread raise `exception`, whose reference it takes, when it next runs Python.
void RaiseSoon(PyObject* exception) {
  const auto raise = [](void* pending) {
    const nb::object own = nb::steal(static_cast<PyObject*>(pending));
    PyErr_SetObject(own.type().ptr(), own.ptr());
    return -1;
  };
  Py_AddPendingCall(raise, exception);
}

struct Scan {
  std::shared_ptr<TopicScan> scan;
  std::shared_ptr<std::atomic<bool>> closed = std::make_shared<std::atomic<bool>>(false);
};

/// A pass that another library pulls, on any of its threads, with or without the GIL.
class PulledPass final : public arrow::RecordBatchReader {
 public:
  /// `report(read, expected, finished)` shows logs and progress.
  PulledPass(const Scan& scan, std::shared_ptr<arrow::Schema> schema, nb::object report)
      : scan_(scan),
        schema_(std::move(schema)),
        pass_(std::make_unique<TopicScan::Pass>(scan.scan)),
        report_(Share(std::move(report))) {
    if (scan.scan->follows()) Interrupts::Watch();
  }

  ~PulledPass() override { Finish(); }

  std::shared_ptr<arrow::Schema> schema() const override { return schema_; }

  arrow::Status ReadNext(std::shared_ptr<arrow::RecordBatch>* batch) override {
    batch->reset();
    if (!pass_) return failure_;
    failure_ = Freely([&] { return Pull(*batch); });
    if (!*batch) Finish();
    // Readers show a detail's text, which the message has already.
    return failure_ = failure_.ok() ? failure_
                                    : arrow::Status(failure_.code(), Redact(failure_.message()));
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kReportEvery{100};

  arrow::Status Pull(std::shared_ptr<arrow::RecordBatch>& batch) {
    while (!batch && !pass_->done() && !*scan_.closed) {
      if (IsInterpreterClosed()) return arrow::Status::Cancelled("Python is shutting down");
      if (scan_.scan->follows() && !IsPythonThread() && Interrupts::count() != interrupts_) {
        return arrow::Status::Cancelled("Ctrl-C ended the read");
      }
      if (Clock::now() > report_at_) ARROW_RETURN_NOT_OK(Report(report_, /*finished=*/false));
      ARROW_ASSIGN_OR_RAISE(batch, pass_->Next());
      read_ = pass_->records_read();
    }
    const bool cut_short = !batch && !pass_->done() && !scan_.scan->follows();
    return cut_short ? arrow::Status::Cancelled("the stream is closed") : arrow::Status::OK();
  }

  void Finish() {
    if (!pass_) return;
    ARROW_UNUSED(Freely([&] {
      pass_.reset();
      return arrow::Status::OK();
    }));
    pass_.reset();
    failure_ &= Report(std::move(report_), /*finished=*/true);
    // The reader turns our failure into an exception of its own, which would hide this one.
    if (from_signal_) RaiseSoon(from_signal_);
  }

  /// A thread of another library may be awaited by one that holds the GIL, so it never takes that
  /// itself. It has a new thread do so, and waits only briefly.
  arrow::Status Report(Shared report, bool finished) {
    report_at_ = Clock::now() + kReportEvery;
    // Returns a reference to what was raised, if anything was.
    auto call = [report = std::move(report), read = read_, expected = expected_,
                 finished] mutable -> PyObject* {
      const WithGil gil;
      if (!gil) return nullptr;
      const nb::error_scope pending;  // A stream may be released while an exception is on its way.
      try {
        (*std::exchange(report, nullptr))(read, expected, finished);
        return nullptr;
      } catch (nb::python_error& error) {
        return error.value().inc_ref().ptr();
      }
    };
    if (IsPythonThread()) {
      PyObject* raised = call();
      if (!raised) return arrow::Status::OK();
      if (!from_signal_) from_signal_ = raised;
      return arrow::Status::Cancelled("the read was interrupted");
    }
    const auto is_busy = [&](std::chrono::milliseconds wait) {
      return helper_.valid() && helper_.wait_for(wait) != std::future_status::ready;
    };
    if (!finished && is_busy({})) return arrow::Status::OK();
    std::packaged_task<PyObject*()> task(std::move(call));
    helper_ = task.get_future();
    std::thread(std::move(task)).detach();
    if (finished) is_busy(kReportEvery);
    return arrow::Status::OK();
  }

  Scan scan_;
  std::shared_ptr<arrow::Schema> schema_;
  std::unique_ptr<TopicScan::Pass> pass_;  // Null once it has ended.
  Shared report_;
  const int64_t expected_ = pass_->records_expected();
  const int interrupts_ = Interrupts::count();
  int64_t read_ = 0;
  Clock::time_point report_at_;
  std::future<PyObject*> helper_;
  arrow::Status failure_;
  /// What a signal's handler raised within a report.
  PyObject* from_signal_ = nullptr;
};

std::shared_ptr<arrow::Schema> SchemaOfScan(const Scan& self) {
  return Unlocked([&] { return self.scan->Schema(); });
}

void BindScans(nb::module_& module) {
  using Pass = Exclusive<TopicScan::Pass>;
  nb::class_<Scan>(module, "Scan")
      .def("__init__",
           [](Scan* self, const std::string& keywords) {
             new (self) Scan{Unlocked([&]() -> arrow::Result<std::shared_ptr<TopicScan>> {
               ARROW_ASSIGN_OR_RAISE(ScanSpec spec, ParseScanKeywords(keywords));
               return TopicScan::Open(std::move(spec));
             })};
           })
      .def_prop_ro("follows", [](Scan& self) { return self.scan->follows(); })
      .def_prop_ro("closed", [](Scan& self) { return self.closed->load(); })
      .def("close", [](Scan& self) { *self.closed = true; })
      .def("schema", [](Scan& self) { return ToPython(SchemaOfScan(self)); })
      .def("export", [](Scan& self, nb::object report) {
        auto schema = SchemaOfScan(self);
        if (!schema) Raise(ConfigFault("the stream has no columns yet"));
        return ExportStream(
            std::make_shared<PulledPass>(self, std::move(schema), std::move(report)));
      });

  nb::class_<Pass>(module, "Pass")
      .def("__init__",
           [](Pass* self, Scan& scan) {
             new (self) Pass(std::make_unique<TopicScan::Pass>(scan.scan));
           })
      .def("next", [](Pass& self) {
        int64_t read = 0;
        int64_t expected = 0;
        bool done = false;
        auto batch = self.Call([&](TopicScan::Pass& pass) {
          auto next = pass.Next();
          read = pass.records_read();
          expected = pass.records_expected();
          done = pass.done();
          return next;
        });
        return nb::make_tuple(ToPython(std::move(batch)), read, expected, done);
      });
}

void BindSenders(nb::module_& module) {
  using Sender = Exclusive<RowSender>;
  const auto with_rows = [](auto method) {
    return [method](Sender& self, nb::handle batch) {
      const auto rows = Raise(ImportBatch(batch));
      self.Call([&](RowSender& sender) { return (sender.*method)(rows); });
    };
  };
  nb::class_<Sender>(module, "Sender")
      .def("__init__",
           [](Sender* self, const std::string& keywords, nb::handle columns) {
             const auto schema = Raise(ImportSchema(columns));
             new (self) Sender(Unlocked([&]() -> arrow::Result<std::unique_ptr<RowSender>> {
               ARROW_ASSIGN_OR_RAISE(const SendSpec spec, ParseSendKeywords(keywords));
               return RowSender::Open(spec, schema);
             }));
           })
      .def("check", with_rows(&RowSender::Check))
      .def("send", with_rows(&RowSender::Send))
      .def(
          "finish",
          [](Sender& self) { return self.Call([](RowSender& sender) { return sender.Finish(); }); })
      .def("stop", [](Sender& self) {
        return self.Call([](RowSender& sender) { return arrow::Result(sender.Stop()); });
      });
}

}  // namespace

void BindTopics(nb::module_& module) {
  BindScans(module);
  BindSenders(module);
}

}  // namespace tailrace::python
