// `Pipeline`: its operators, runs, previews and test driver.

#include <stop_token>

#include <arrow/record_batch.h>
#include <cxxabi.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <unistd.h>

#include "base/briefly.h"
#include "cli/serving.h"
#include "interpreter.h"
#include "pipeline/keywords.h"
#include "pipeline/summary_json.h"
#include "pipeline/tester.h"
#include "pipeline/words.h"
#include "tailrace/base/log.h"
#include "tailrace/pipeline/job.h"

namespace tailrace::python {
namespace {

/// Lets one of the library's threads keep its Python state, and so its `threading.local` values,
/// from one call to the next.
struct KeptThreadState {
  KeptThreadState() { PyGILState_Ensure(); }
  KeptThreadState(const KeptThreadState&) = delete;
  ~KeptThreadState() {
    if (const WithGil gil; gil) PyGILState_Release(PyGILState_LOCKED);
  }
};

/// Needs the GIL.
void KeepThreadState() { static thread_local const KeptThreadState kept; }

/// Runs `call`, which uses Python, on any thread. The package raises `RowsFailed` for what may be
/// blamed on rows; it keeps any other exception, to raise it once the work has stopped.
template <typename Call>
auto InPython(Call call) -> decltype(call()) {
  const bool is_new_thread = PyGILState_GetThisThreadState() == nullptr;
  const WithGil gil;
  if (!gil) return ConfigFault("Python is shutting down");
  if (is_new_thread) KeepThreadState();
  try {
    return call();
  } catch (nb::python_error& error) {
    const bool of_rows = error.matches(nb::module_::import_("tailrace._errors").attr("RowsFailed"));
    if (!of_rows)
      return ConfigFault(std::string("it raised ") + nb::type_name(error.type()).c_str());
    return arrow::Status::Invalid(Redact(nb::cast<std::string>(error.value().attr("detail"))));
  } catch (const std::exception& error) {
    return ConfigFault(error.what());
  } catch (const abi::__forced_unwind&) {
    // Python 3.12 ends a thread that is still in an operator at its exit.
    while (true) pause();
  }
}

/// `function` takes a batch, and returns a list of them.
CodeView::Step StepOf(nb::object function) {
  return [function = Share(std::move(function))](const auto& batch) {
    return InPython([&]() -> arrow::Result<arrow::RecordBatchVector> {
      arrow::RecordBatchVector results;
      for (const nb::handle result : (*function)(ToPython(batch))) {
        const auto imported = ImportBatch(result);
        if (!imported.ok()) return ConfigFault(imported.status().message());
        results.push_back(*imported);
      }
      return results;
    });
  };
}

CodeView::Instance InstanceOf(nb::object object) {
  CodeView::Instance instance{StepOf(object.attr("process"))};
  const Shared self = Share(std::move(object));
  instance.snapshot = [self] {
    return InPython([&]() -> arrow::Result<std::string> {
      const auto snapshot = nb::cast<nb::bytes>(self->attr("snapshot")());
      return std::string(snapshot.c_str(), snapshot.size());
    });
  };
  instance.restore = [self](const std::string& snapshot) {
    return InPython([&] {
      self->attr("restore")(Bytes(snapshot));
      return arrow::Status::OK();
    });
  };
  return instance;
}

CodeSpec CodeSpecOf(const std::string& keywords) {
  return Raise(ParseKeywords<CodeSpec>(keywords));
}

/// A pipeline's settings and operators, for one use.
struct Recipe {
  void AddCode(std::string name, std::string from, CodeView code) {
    keywords.views.push_back(
        {std::move(name), "", std::move(from), std::make_shared<CodeView>(std::move(code))});
  }

  /// With the faults of the whole.
  arrow::Result<PipelineDraft> Draft() const {
    ARROW_ASSIGN_OR_RAISE(PipelineDraft draft, ReadKeywords(keywords));
    CheckSpec(draft.spec, draft.problems);
    return draft;
  }

  PipelineKeywords keywords;
};

nb::object BytesOrNone(const std::optional<std::string_view>& bytes) {
  return bytes ? nb::object(Bytes(*bytes)) : nb::none();
}

nb::tuple RecordToPython(const TestRecord& record) {
  std::vector<Header> headers;
  DecodeHeaders(record.headers, headers);
  nb::list pairs;
  for (const Header& header : headers) {
    pairs.append(nb::make_tuple(Text(header.key), BytesOrNone(header.value)));
  }
  return nb::make_tuple(BytesOrNone(record.value), BytesOrNone(record.key), record.timestamp_ms,
                        pairs);
}

std::optional<std::string_view> ViewOfBytes(nb::handle object) {
  if (object.is_none()) return std::nullopt;
  const auto bytes = nb::cast<nb::bytes>(object);
  return std::string_view(bytes.c_str(), bytes.size());
}

/// Takes (value, key, timestamp, headers, encode), with bytes for all text.
PipelineTester::Input InputFromPython(nb::handle item) {
  PipelineTester::Input input{.encode = nb::cast<bool>(item[4])};
  input.record.value = ViewOfBytes(item[0]);
  input.record.key = ViewOfBytes(item[1]);
  input.record.timestamp_ms = nb::cast<int64_t>(item[2]);
  std::vector<Header> headers;
  for (const nb::handle pair : item[3]) {
    headers.push_back({ViewOfBytes(pair[0]).value(), ViewOfBytes(pair[1])});
  }
  input.record.headers = EncodeHeaders(headers);
  return input;
}

/// What a preview or a test has come to.
struct Results {
  std::vector<SinkSpec> sinks;
  PreviewResult result;
};

void BindResults(nb::module_& module) {
  nb::class_<Results>(module, "Results")
      .def("tables",
           [](Results& self) {
             nb::dict tables;
             for (const auto& [name, table] : self.result.tables)
               tables[Text(name)] = ToPython(table);
             return tables;
           })
      .def("records",
           [](Results& self) {
             nb::dict topics;
             for (const SinkSpec& sink : self.sinks) {
               if (sink.topic.empty()) continue;
               nb::list records;
               for (const auto& record : self.result.topics[sink.topic]) {
                 records.append(RecordToPython(record));
               }
               topics[Text(sink.topic)] = records;
             }
             return topics;
           })
      .def("rows",
           [](Results& self, const std::string& topic) {
             return ToPython(Raise(RowsOfTopic(self.sinks, self.result, topic)));
           })
      .def("rejects", [](Results& self) {
        nb::list rejects;
        for (const TestReject& reject : self.result.rejects) {
          rejects.append(nb::make_tuple(
              Text(reject.node), Text(reject.origin.topic), reject.origin.partition, reject.offset,
              RecordToPython(reject.record), Text(ReasonName(reject.reason)), Text(reject.detail)));
        }
        return rejects;
      });
}

void BindRecipes(nb::module_& module) {
  module.def("blames_rows",
             [](const std::string& keywords) { return CodeSpecOf(keywords).blames_rows(); });
  nb::class_<Recipe>(module, "Recipe")
      .def("__init__",
           [](Recipe* self, std::string text, const nb::bytes& file) {
             new (self) Recipe{{std::move(text), {file.c_str(), file.size()}}};
           })
      .def("add_query",
           [](Recipe& self, std::string name, std::string from) {
             self.keywords.views.push_back({std::move(name), "", std::move(from)});
           })
      .def("add_map",
           [](Recipe& self, std::string name, std::string from, const std::string& keywords,
              nb::object function) {
             self.AddCode(std::move(name), std::move(from),
                          {CodeSpecOf(keywords), StepOf(std::move(function))});
           })
      .def("add_stateful",
           [](Recipe& self, std::string name, std::string from, const std::string& keywords,
              nb::object factory) {
             const auto instantiate = [factory = Share(std::move(factory))] {
               return InPython([&] { return arrow::Result(InstanceOf((*factory)())); });
             };
             self.AddCode(std::move(name), std::move(from),
                          {CodeSpecOf(keywords), nullptr, instantiate});
           })
      .def("check_keywords", [](Recipe& self) { Raise(ReadKeywords(self.keywords)); })
      .def("check",
           [](const Recipe& self) {
             const auto columns = Unlocked([&]() -> arrow::Result<decltype(Plan::columns)> {
               ARROW_ASSIGN_OR_RAISE(PipelineDraft draft, self.Draft());
               ARROW_ASSIGN_OR_RAISE(const Plan plan, RetryBriefly([&] {
                                       return CheckPipeline(draft.spec, draft.problems);
                                     }));
               ARROW_RETURN_NOT_OK(draft.problems.ToStatus());
               return plan.columns;
             });
             nb::dict schemas;
             for (const auto& [name, schema] : columns) schemas[Text(name)] = ToPython(schema);
             return schemas;
           })
      .def("preview",
           [](const Recipe& self, std::map<std::string, std::string> inputs, int64_t records) {
             const PreviewOptions options{std::move(inputs), records};
             return Unlocked([&]() -> arrow::Result<Results> {
               ARROW_ASSIGN_OR_RAISE(const PipelineDraft draft, self.Draft());
               ARROW_ASSIGN_OR_RAISE(PreviewResult result,
                                     RetryBriefly([&] { return PreviewPipeline(draft, options); }));
               return Results{draft.spec.sinks, std::move(result)};
             });
           });
}

struct Job {
  Job(PipelineDraft draft, const JobOptions& options, cli::HttpArguments http)
      : job(std::make_unique<PipelineJob>(std::move(draft.spec), std::move(draft.problems),
                                          options)),
        http(std::move(http)) {}
  Job(const Job&) = delete;
  ~Job() {
    const WithoutGil unlocked;
    job.reset();
  }

  JobMetrics metrics() const {
    return Unlocked([&] { return arrow::Result(job->metrics()); });
  }

  std::unique_ptr<PipelineJob> job;
  cli::HttpArguments http;
  std::stop_source stop;
  std::atomic<bool> started = false;
};

void BindJobs(nb::module_& module) {
  nb::class_<Job>(module, "Job")
      .def("__init__",
           [](Job* self, const Recipe& recipe, bool until_end, bool drain, int threads,
              const std::string& memory_limit, const std::string& http,
              const std::string& http_credentials) {
             JobOptions options{threads, until_end, drain};
             options.follows_ends = !http.empty();
             if (!memory_limit.empty()) {
               Raise(At("memory_limit", ParseSize(memory_limit, options.memory_limit_bytes)));
             }
             new (self) Job(Raise(recipe.Draft()), options, {http, http_credentials});
           })
      .def("run",
           [](Job& self) {
             if (self.started.exchange(true)) Raise(ConfigFault("a job runs only once"));
             Unlocked([&]() -> arrow::Status {
               ARROW_ASSIGN_OR_RAISE(const auto server,
                                     cli::JobServer::Start(self.http, *self.job));
               return self.job->Run(self.stop.get_token());
             });
           })
      .def("stop",
           [](Job& self) {
             const WithoutGil unlocked;
             self.stop.request_stop();
           })
      .def("progress",
           [](const Job& self) {
             const Metrics total = self.metrics().total;
             return nb::make_tuple(total.records_read, total.lag);
           })
      .def("summary", [](const Job& self) { return SummaryJson(self.metrics()); });
}

void BindTesters(nb::module_& module) {
  using Tester = Exclusive<PipelineTester>;
  const auto drive = [](Tester& self, auto step) {
    self.Call([&](PipelineTester& tester) -> arrow::Status {
      ARROW_ASSIGN_OR_RAISE(TestDriver * driver, tester.Driver());
      return step(*driver);
    });
  };
  nb::class_<Tester>(module, "Tester")
      .def("__init__",
           [](Tester* self, const Recipe& recipe, std::map<std::string, int32_t> partitions) {
             new (self) Tester(Unlocked([&]() -> arrow::Result<std::unique_ptr<PipelineTester>> {
               ARROW_ASSIGN_OR_RAISE(PipelineDraft draft, ReadKeywords(recipe.keywords));
               return PipelineTester::Make(std::move(draft), {.partitions = std::move(partitions)});
             }));
           })
      .def("pipe",
           [](Tester& self, const std::string& topic, int32_t partition, const nb::list& items) {
             std::vector<PipelineTester::Input> inputs;
             for (const nb::handle item : items) inputs.push_back(InputFromPython(item));
             self.Call([&](PipelineTester& tester) {
               return tester.Pipe(topic, partition, std::move(inputs));
             });
           })
      .def("restart",
           [drive](Tester& self) {
             drive(self, [](TestDriver& driver) { return driver.Restart(); });
           })
      .def("close_windows",
           [drive](Tester& self) {
             drive(self, [](TestDriver& driver) { return driver.CloseWindows(); });
           })
      .def("advance_clock",
           [drive](Tester& self, const std::string& duration) {
             std::chrono::milliseconds step{};
             Raise(Parse(duration, step));
             drive(self, [&](TestDriver& driver) { return driver.AdvanceClock(step.count()); });
           })
      .def("results", [](Tester& self) {
        return self.Call([](PipelineTester& tester) -> arrow::Result<Results> {
          ARROW_ASSIGN_OR_RAISE(PreviewResult result, tester.Results());
          return Results{tester.spec().sinks, std::move(result)};
        });
      });
}

}  // namespace

void BindPipelines(nb::module_& module) {
  BindResults(module);
  BindRecipes(module);
  BindJobs(module);
  BindTesters(module);
}

}  // namespace tailrace::python
