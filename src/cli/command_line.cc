#include <algorithm>
#include <functional>
#include <ranges>
#include <span>

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/log_setup.h"
#include "base/storage.h"
#include "base/text.h"
#include "cli/completions.h"
#include "cli/console.h"
#include "cli/lake.h"
#include "cli/rejects.h"
#include "cli/verbs.h"
#include "pipeline/words.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace::cli {
namespace {

/// Runs before parsing, whose errors repeat the arguments.
void RegisterSecrets(std::span<char*> arguments) {
  std::string_view pending_property;
  bool after_x = false;
  for (std::string_view argument : arguments) {
    if (IsSecretProperty(pending_property)) RegisterSecret(argument);  // As in `-X name value`.
    if (argument.contains("http") && argument.contains("://"))
      WithoutUserInUrl({std::string(argument)});
    if (const size_t at = argument.find("postgres"); at != std::string_view::npos) {
      Lake::WithoutPassword(std::string(argument.substr(at)));
    }
    const bool is_x = argument == "-X" || argument == "-R" || argument == "--s3";
    if (argument.starts_with("-X") || argument.starts_with("-R")) argument.remove_prefix(2);
    pending_property = after_x && !argument.contains('=') ? argument : "";
    after_x = is_x;
    for (size_t at = 0; (at = argument.find('=')) != std::string_view::npos;) {
      const std::string_view before = argument.substr(0, at);
      argument.remove_prefix(at + 1);
      const std::string_view name = before.substr(before.find_last_of(" ,:-") + 1);
      if (IsSecretProperty(name) || name == "session_token") RegisterSecret(argument);
    }
  }
}

std::string NotEmpty(const std::string& text) { return text.empty() ? "it is empty" : ""; }

/// Adds options to one verb.
class Verb {
 public:
  explicit Verb(CLI::App& app) : app_(app) {}

  CLI::Option* Text(const std::string& name, const std::string& kind, std::string& value,
                    const std::string& help) {
    return app_.add_option(name, value, help)->type_name(kind)->check(NotEmpty);
  }

  CLI::Option* List(const std::string& name, const std::string& kind,
                    std::vector<std::string>& values, const std::string& help) {
    return app_.add_option(name, values, help)
        ->type_name(kind)
        ->allow_extra_args(!name.starts_with('-'));
  }

  CLI::Option* Flag(const std::string& name, bool& value, const std::string& help) {
    return app_.add_flag(name, value, help);
  }

  /// An option whose text `take` parses and stores.
  CLI::Option* Parsed(const std::string& name, const std::string& kind, const std::string& help,
                      std::function<arrow::Status(const std::string&)> take) {
    const auto store = [name, take = std::move(take)](const CLI::results_t& texts) {
      for (const std::string& text : texts) {
        const arrow::Status status = take(text);
        if (!status.ok()) throw CLI::ValidationError(name, status.message());
      }
      return true;
    };
    return app_.add_option(name, CLI::callback_t(store), help)->type_name(kind);
  }

  template <typename T>
  void Word(const std::string& name, T& value, const std::string& help) {
    Parsed(name, "WORD", fmt::format("{}: {}", help, fmt::join(WordsFor(value), ", ")),
           [&value](const std::string& text) { return Parse(text, value); });
  }

  template <typename T>
  void Word(const std::string& name, std::optional<T>& value, const std::string& help) {
    Parsed(name, "WORD", fmt::format("{}: {}", help, fmt::join(WordsFor(T{}), ", ")),
           [&value](const std::string& text) { return Parse(text, value.emplace()); });
  }

  template <typename T>
  void Place(const std::string& name, T& value, const std::string& help) {
    Parsed(name, "WHERE", help + ": earliest, latest, a time, or group:NAME",
           [&value](const std::string& text) {
             Start start;
             ARROW_RETURN_NOT_OK(Parse(text, start));
             value = start;
             return arrow::Status::OK();
           });
  }

  template <typename T>
  void Number(const std::string& name, T& value, T most, const std::string& help) {
    Parsed(name, "N", help, [&value, most](const std::string& text) {
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
      if (error == std::errc() && *end == '\0' && value >= 1 && value <= most) {
        return arrow::Status::OK();
      }
      return ConfigFault(fmt::format("{} is not a whole number from 1 to {}", Quoted(text), most));
    });
  }

  void Kafka(KafkaSpec& kafka) {
    Text("-b,--brokers", "HOST:PORT", kafka.brokers, "Kafka brokers, comma-separated")
        ->required()
        ->check([](const std::string& brokers) { return CheckBrokers(brokers).message(); });
    Properties("-X", "A librdkafka property", kafka.properties, CheckClientProperty);
    Parsed("--registry", "URL", "A schema registry",
           [&kafka](const std::string& url) { return CheckRegistryUrl(kafka.registry = url); });
    Properties("-R", "A property of the registry's client", kafka.registry_client,
               CheckRegistryProperty);
  }

  void Properties(const std::string& flag, const std::string& help,
                  std::map<std::string, std::string>& properties,
                  arrow::Status (*check)(const std::string&, const std::string&)) {
    Parsed(flag, "NAME=VALUE", help + "; may be repeated",
           [flag, check, &properties](const std::string& text) {
             const size_t equals = text.find('=');
             if (equals == std::string::npos)
               return ConfigFault("write it as " + flag + " property=value");
             const std::string name = text.substr(0, equals);
             return check(name, properties[name] = text.substr(equals + 1));
           })
        ->take_all();
  }

  void Lake(LakeOptions& lake) {
    Text("--catalog", "CATALOG", lake.catalog,
         "The lake's catalog: postgres:CONNECTION, sqlite:PATH or duckdb:PATH")
        ->required();
    Text("--data", "DIR", lake.data,
         "Where a new lake keeps its files: a folder or a bucket's URL");
    Properties("--s3", "A setting of the S3 client", lake.s3, CheckS3Setting);
    Age("--keep-snapshots", lake.keep_snapshots, "Expire snapshots older than this, such as 7d");
    Age("--keep-old-files", lake.keep_old_files,
        "Delete files that no snapshot has needed for this long (default 2d)");
  }

  void Age(const std::string& name, std::optional<std::chrono::milliseconds>& age,
           const std::string& help) {
    Parsed(name, "AGE", help,
           [&age](const std::string& text) { return Parse(text, age.emplace()); });
  }

  template <typename Options>
  void Encoding(Options& options) {
    Word("--format", options.format, "The values' format (default json)");
    Word("--compression", options.compression, "Of each value (default none)");
    Text("--schema", "FILE", options.schema, "An .avsc, .proto or JSON Schema file");
    Text("--message", "NAME", options.message, "A Protobuf message (default: the first)");
  }

  void File(FileArguments& file) {
    Text("FILE", "", file.path,
         "A pipeline file (.toml), or a Kafka Connect config (.json, .properties)")
        ->required();
    Worker(file.worker);
  }

  void Worker(connect::WorkerArguments& worker) {
    Text("-b,--brokers", "HOST:PORT", worker.brokers,
         "For connectors: Kafka brokers, comma-separated")
        ->check([](const std::string& brokers) { return CheckBrokers(brokers).message(); });
    Text("--worker", "FILE", worker.file, "For connectors: a Kafka Connect worker's properties");
  }

  void Resources(JobOptions& options) {
    Parsed("--memory-limit", "SIZE",
           "The most that the process may take, such as 512MiB (default: the cgroup's or the "
           "machine's)",
           [&options](const std::string& text) {
             return ParseSize(text, options.memory_limit_bytes);
           });
    constexpr int kMostThreads = 1024;
    Number("--threads", options.threads, kMostThreads, "Worker threads (default: every core)");
  }

  void Job(JobArguments& job) {
    Flag("--until-end", job.options.until_end,
         "Stop once all that the topics held at the start is committed");
    Flag("--drain", job.options.drain, "The same, then close every window");
    Resources(job.options);
    Text("--summary", "FILE", job.summary_file, "Write counts of committed work here at exit");
    Http(job.http, "Serve a status page, /metrics, /healthz and /readyz (default host 127.0.0.1)");
  }

  void Http(HttpArguments& http, const std::string& help) {
    Text("--http", "[HOST:]PORT", http.address, help);
    Text("--http-credentials", "FILE", http.credentials_file,
         "Lines of USER:PASSWORD, which every request but the two probes then needs");
  }

  void Logs() {
    Parsed("--log-level", "WORD", "debug, info (default), warning or error", ChooseLogLevel);
    Parsed("--log-format", "WORD", "text (default) or json", ChooseLogFormat);
  }

 private:
  CLI::App& app_;
};

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "tailrace " TAILRACE_VERSION);
    app_.require_subcommand(0, 1);
    app_.get_formatter()->enable_footer_formatting(false);
    app_.get_formatter()->label("SUBCOMMAND", "VERB");
    app_.footer(
        "Start with `tailrace demo`. `tailrace VERB --help` has examples.\n"
        "Exit status: 0 success, 1 a failure while running, 2 a fault in the arguments or file.");
    AddDemo();
    AddIngest();
    AddFileVerbs();
    AddRejects();
    AddTail();
    AddProduce();
    AddConnect();
    AddLake();
    AddCompletions();
  }

  arrow::Status Run(int argc, char** argv) {
    const std::span<char*> arguments(argv + 1, argv + argc);
    RegisterSecrets(arguments);
    if (arguments.empty()) {
      ARROW_RETURN_NOT_OK(Print(app_.help()));
      return ConfigFault("name a verb");
    }
    if (arguments[0] == std::string_view("help")) {
      const bool of_verb = arguments.size() > 1 && actions_.contains(arguments[1]);
      return Print(of_verb ? app_.get_subcommand(arguments[1])->help("tailrace") : app_.help());
    }
    ARROW_RETURN_NOT_OK(CheckNames(arguments));
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      std::ostringstream text;
      app_.exit(request, text);
      return Print(text.str());
    } catch (const CLI::ParseError& error) {
      return ConfigFault(fmt::format("{}. See `tailrace {} --help`", error.what(), arguments[0]));
    }
    return actions_.at(arguments[0])();
  }

 private:
  /// CLI11 would say only that an argument was not expected.
  arrow::Status CheckNames(std::span<char*> arguments) {
    const std::string name = arguments[0];
    if (app_.get_option_no_throw(name)) return arrow::Status::OK();
    if (name.starts_with('-')) return ConfigFault("put the verb first. See `tailrace --help`");
    if (!actions_.contains(name)) {
      const auto verbs = std::ranges::to<std::vector>(std::views::keys(actions_));
      return ConfigFault(fmt::format("unknown verb {}.{} The verbs are {}", Quoted(name),
                                     DidYouMean(name, verbs), fmt::join(verbs, ", ")));
    }
    std::vector<std::string> known;
    for (const CLI::Option* option : app_.get_subcommand(name)->get_options()) {
      for (const std::string& flag : option->get_lnames()) known.push_back("--" + flag);
    }
    for (const std::string_view argument : arguments) {
      if (argument == "--") break;
      const std::string flag(argument.substr(0, argument.find('=')));
      if (!flag.starts_with("--") || std::ranges::contains(known, flag)) continue;
      return ConfigFault(fmt::format("unknown flag {}.{} See `tailrace {} --help`", Quoted(flag),
                                     DidYouMean(flag, known), name));
    }
    return arrow::Status::OK();
  }

  Verb Add(const std::string& name, const std::string& purpose,
           const std::vector<std::string>& examples, std::function<arrow::Status()> action) {
    CLI::App& app = *app_.add_subcommand(name, purpose)->group("VERBS");
    app.footer(fmt::format("EXAMPLES:\n  {}", fmt::join(examples, "\n  ")));
    actions_[name] = std::move(action);
    Verb verb(app);
    verb.Flag("--json", json_, "Machine-readable output");
    verb.Logs();
    return verb;
  }

  void AddDemo() {
    Verb verb = Add("demo", "Run the main job with nothing else installed",
                    {"tailrace demo", "tailrace demo --input orders.jsonl --dir my-lake --keep"},
                    [this] { return Demo(demo_, json_); });
    verb.Text("--input", "FILE", demo_.input, "JSON Lines to use instead of made-up events");
    verb.Text("--dir", "DIR", demo_.folder, "Where the lake goes (default tailrace-demo)");
    verb.Flag("--keep", demo_.keep, "Leave the broker up for the other verbs");
  }

  void AddIngest() {
    Verb verb = Add(
        "ingest", "Copy topics to tables of the same name, exactly once",
        {"tailrace ingest orders -b localhost:9092 --catalog sqlite:lake.sqlite --data lake/",
         "tailrace ingest orders -b localhost:9092 --catalog sqlite:lake.sqlite --print-config"},
        [this] { return Ingest(ingest_, job_, json_); });
    verb.List("TOPIC", "", ingest_.source.topics, "The topics to read")->required();
    verb.Kafka(ingest_.kafka);
    verb.Lake(ingest_.lake);
    verb.List("--key", "COLUMN", ingest_.key, "Upsert on these columns, comma-separated")
        ->delimiter(',');
    verb.Word("--key-format", ingest_.source.key_format, "Of the records' keys, for tombstones");
    verb.Word("--envelope", ingest_.source.envelope, "What each value is wrapped in");
    verb.List("--partition-by", "KEYS", ingest_.partition_by,
              "Partition new tables, as in 'region, year(ts), bucket(16, id)'");
    verb.Encoding(ingest_.source);
    verb.Text("--name", "NAME", ingest_.name,
              "Names the pipeline and its consumer group (default: from the topics and the lake)");
    verb.Place("--start", ingest_.source.start, "Where a new pipeline begins (default earliest)");
    verb.Flag("--print-config", ingest_.print_config, "Print this job as a pipeline file instead");
    verb.Job(job_);
  }

  void AddFileVerbs() {
    constexpr int64_t kMostPreviewed = 100'000;
    Verb run =
        Add("run", "Run a pipeline file or a Kafka Connect config",
            {"tailrace run shop.toml", "tailrace run shop.toml --until-end --json",
             "tailrace run sink.json --worker connect-distributed.properties"},
            [this] { return print_config_ ? PrintConfig(file_) : cli::Run(file_, job_, json_); });
    run.File(file_);
    run.Flag("--print-config", print_config_,
             "Print a connector's config as a pipeline file instead");
    run.Job(job_);

    Verb check = Add("check", "List a pipeline file's faults, or else its stages and schemas",
                     {"tailrace check shop.toml"},
                     [this] { return print_config_ ? PrintConfig(file_) : Check(file_, json_); });
    check.File(file_);
    check.Flag("--print-config", print_config_,
               "Print a connector's config as a pipeline file instead");

    Verb preview = Add(
        "preview", "Show what each sink would get from some records",
        {"tailrace preview shop.toml", "tailrace preview shop.toml --input orders=orders.jsonl"},
        [this] { return Preview(file_, preview_, json_); });
    preview.File(file_);
    preview.List("--input", "SOURCE=FILE", preview_.inputs,
                 "Read a source from a file instead of Kafka; may be repeated");
    preview.Number("-n,--limit", preview_.limit, kMostPreviewed,
                   "Records to take from each source (default 20)");

    Verb offsets = Add(
        "offsets", "Show a pipeline's positions and lag, or move it",
        {"tailrace offsets shop.toml", "tailrace offsets shop.toml --reset 2026-01-31T09:00:00Z"},
        [this] { return ShowOffsets(file_, reset_, drop_state_, json_); });
    offsets.File(file_);
    offsets.Parsed("--reset", "WHERE",
                   "Move a stopped pipeline: earliest, latest, a time, group:NAME, or available "
                   "(only past records that are gone)",
                   [this](const std::string& text) {
                     reset_ = Start{Start::Kind::kAvailable};
                     return Lower(text) == "available" ? arrow::Status::OK() : Parse(text, *reset_);
                   });
    offsets.Flag("--drop-state", drop_state_, "Empty a stopped pipeline's state");

    Verb cut = Add("cut", "Make a savepoint, list them, or return a stopped pipeline to one",
                   {"tailrace cut shop.toml", "tailrace cut shop.toml --list",
                    "tailrace cut shop.toml --restore 3"},
                   [this] { return ManageCuts(file_, cut_, json_); });
    cut.File(file_);
    CLI::Option* list = cut.Flag("--list", cut_.list, "List the cuts, and which are kept");
    cut.Parsed(
           "--restore", "EPOCH", "Go back to this cut, or to the latest that is kept: latest",
           [this](const std::string& text) {
             cut_.restore = true;
             if (Lower(text) == "latest") return arrow::Status::OK();
             const auto [end, error] =
                 std::from_chars(text.data(), text.data() + text.size(), cut_.epoch.emplace());
             if (error == std::errc() && *end == '\0' && cut_.epoch >= 0) {
               return arrow::Status::OK();
             }
             return ConfigFault(Quoted(text) + " is not an epoch. Give one from --list, or latest");
           })
        ->excludes(list);
  }

  void AddRejects() {
    constexpr int64_t kMostSamples = 10'000;
    Verb verb = Add("rejects", "Show what was set aside and why, or run it through again",
                    {"tailrace rejects shop.toml", "tailrace rejects shop.toml --replay"},
                    [this] { return ManageRejects(file_, rejects_, json_); });
    verb.File(file_);
    verb.Number("-n,--limit", rejects_.samples, kMostSamples,
                "Samples to show of each reason (default 3)");
    verb.Flag("--replay", rejects_.replay, "Run them through the corrected pipeline, exactly once");
  }

  void AddConnect() {
    Verb verb = Add("connect", "Run connectors, managed through Kafka Connect's REST API",
                    {"tailrace connect -b localhost:9092",
                     "tailrace connect --worker connect-distributed.properties"},
                    [this] { return Connect(connect_, json_); });
    verb.Worker(connect_.worker);
    verb.Http(connect_.http,
              "Where to listen (default 127.0.0.1:8083); beyond loopback, only with credentials");
    verb.Resources(connect_.options);
  }

  void AddTail() {
    Verb verb = Add("tail", "Show a topic as a table or JSON Lines",
                    {"tailrace tail orders -b localhost:9092 --limit 10 --metadata",
                     "tailrace tail orders -b localhost:9092 --start latest --follow --json"},
                    [this] { return Tail(tail_, json_); });
    verb.Text("TOPIC", "", tail_.topic, "The topic to read")->required();
    verb.Kafka(tail_.kafka);
    verb.Encoding(tail_.source);
    verb.Place("--start", tail_.start, "Where to begin (default earliest)");
    verb.Number("-n,--limit", tail_.limit, INT64_MAX, "Stop after this many rows");
    verb.Flag("-f,--follow", tail_.follow, "Go on past the topic's present end");
    verb.Flag("--metadata", tail_.metadata, "Show partition, offset, timestamp, key and headers");
  }

  void AddProduce() {
    constexpr int32_t kMostPartitions = 10'000;
    Verb verb =
        Add("produce", "Write JSON Lines to a topic, in any format",
            {"tailrace produce orders orders.jsonl -b localhost:9092 --key id",
             "echo '{\"id\": 1}' | tailrace produce orders -b localhost:9092 --format arrow"},
            [this] { return Produce(produce_, json_); });
    verb.Text("TOPIC", "", produce_.topic, "The topic to write, made if need be")->required();
    verb.Text("FILE", "", produce_.file, "JSON Lines (default: standard input)");
    verb.Kafka(produce_.kafka);
    verb.Encoding(produce_.encoding);
    verb.Text("--subject", "NAME", produce_.encoding.subject,
              "With --registry (default {topic}-value)");
    verb.List("--key", "FIELD", produce_.encoding.key,
              "Key each record by these fields, comma-separated: as text if one, else as JSON")
        ->delimiter(',');
    verb.List("--column-type", "'NAME TYPE'", produce_.encoding.column_types,
              "For arrow or a derived schema, pins a column's type; may be repeated");
    verb.Number("--partitions", produce_.partitions, kMostPartitions,
                "For a new topic (default: the broker's)");
  }

  void AddLake() {
    Verb verb = Add("lake", "Show a lake, keep it in shape, change a type, or hold its commits",
                    {"tailrace lake show --catalog sqlite:lake.sqlite",
                     "tailrace lake compact orders --catalog sqlite:lake.sqlite",
                     "tailrace lake expire --keep-snapshots 7d --catalog sqlite:lake.sqlite",
                     "tailrace lake widen orders amount double --catalog sqlite:lake.sqlite",
                     "tailrace lake pause --catalog 'postgres:dbname=lake host=db'"},
                    [this] { return ManageLake(lake_, json_); });
    verb.Text("ACTION", "", lake_.action, "show, compact, expire, widen, pause or resume")
        ->required();
    verb.List("TABLE", "", lake_.operands,
              "For show and compact, some tables (default: all). For widen, TABLE COLUMN TYPE");
    verb.Lake(lake_.lake);
  }

  void AddCompletions() {
    Verb verb =
        Add("completions", "Print a script that completes verbs and flags in a shell",
            {"tailrace completions bash > ~/.local/share/bash-completion/completions/tailrace"},
            [this] { return PrintCompletions(shell_, HelpOfVerbs()); });
    verb.Text("SHELL", "", shell_, "bash, fish or zsh")->required();
  }

  std::vector<VerbHelp> HelpOfVerbs() {
    std::vector<VerbHelp> verbs;
    for (const std::string& name : std::views::keys(actions_)) {
      const CLI::App& app = *app_.get_subcommand(name);
      verbs.push_back({name, app.get_description()});
      for (const CLI::Option* option : app.get_options()) {
        OptionHelp help{.help = option->get_description()};
        for (const std::string& flag : option->get_snames()) help.flags.push_back("-" + flag);
        for (const std::string& flag : option->get_lnames()) help.flags.push_back("--" + flag);
        if (option->get_items_expected_max() > 0) {
          help.kind = help.flags.empty() ? option->get_name() : option->get_type_name();
        }
        verbs.back().options.push_back(std::move(help));
      }
    }
    return verbs;
  }

  CLI::App app_{
      "Tailrace moves Kafka topics through SQL into DuckLake tables or other topics, "
      "exactly once.",
      "tailrace"};
  std::map<std::string, std::function<arrow::Status()>> actions_;
  bool json_ = false;
  FileArguments file_;
  bool print_config_ = false;
  ConnectArguments connect_;
  JobArguments job_;
  std::optional<Start> reset_;
  bool drop_state_ = false;
  CutArguments cut_;
  RejectsArguments rejects_;
  DemoArguments demo_;
  IngestArguments ingest_;
  PreviewArguments preview_;
  TailArguments tail_;
  ProduceArguments produce_;
  LakeArguments lake_;
  std::string shell_;
};

}  // namespace

arrow::Status RunCommand(int argc, char** argv) { return CommandLine().Run(argc, argv); }

}  // namespace tailrace::cli
