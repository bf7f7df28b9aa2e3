#include "base/bucket.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include <arrow/buffer_builder.h>
#include <arrow/filesystem/azurefs.h>
#include <arrow/filesystem/gcsfs.h>
#include <arrow/filesystem/s3fs.h>
#include <arrow/io/memory.h>
#include <arrow/util/io_util.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include "base/certificates.h"
#include "base/memory.h"
#include "base/text.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

using FilesPtr = std::shared_ptr<arrow::fs::FileSystem>;
using Store = BucketUrl::Store;

constexpr std::pair<std::string_view, Store> kSchemes[] = {
    {"s3", Store::kS3},    {"s3a", Store::kS3},      {"gs", Store::kGcs},     {"gcs", Store::kGcs},
    {"az", Store::kAzure}, {"azure", Store::kAzure}, {"abfss", Store::kAzure}};

/// Short, because our callers wait for an outage themselves, and say so.
constexpr double kConnectSeconds = 3;
constexpr double kSilenceSeconds = 20;
constexpr int kRetries = 2;

/// A smaller file is written, or read, in one request.
constexpr int64_t kSmallFileBytes = 4 << 20;
/// What one file may have on its way to the store.
constexpr int64_t kMaxUnsentBytes = 32 << 20;

std::atomic<bool> has_used_s3 = false;

/// Arrow's S3 client must be shut down before any of its static objects are destroyed. `atexit` is
/// too late for those made after it was called; the main thread's own objects go before them all.
const bool kEndsS3AtExit = [] {
  struct Ender {
    ~Ender() {
      if (has_used_s3 && gettid() == getpid()) std::ignore = arrow::fs::EnsureS3Finalized();
    }
  };
  thread_local const Ender ender;
  return true;
}();

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// The setting `name`, or else the first of `variables` that is set.
std::string Setting(const S3Settings& s3, const char* name,
                    std::initializer_list<const char*> variables = {}) {
  if (const auto found = s3.find(name); found != s3.end()) return found->second;
  for (const char* variable : variables) {
    if (std::string value = Environment(variable); !value.empty()) return value;
  }
  return "";
}

/// Takes a scheme off the front of `endpoint`, and slashes off its end.
std::string TakeScheme(std::string& endpoint, const char* usual) {
  const size_t end = endpoint.find("://");
  const std::string scheme = end == std::string::npos ? usual : Lower(endpoint.substr(0, end));
  if (end != std::string::npos) endpoint.erase(0, end + 3);
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  return scheme;
}

arrow::Result<FilesPtr> ConnectS3(const BucketUrl& url, const S3Settings& s3) {
  for (const char* variable : {"AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"}) {
    RegisterSecret(Environment(variable));
  }
  for (const auto& [name, value] : s3) ARROW_RETURN_NOT_OK(CheckS3Setting(name, value));
  if (s3.contains("access_key_id") != s3.contains("secret_access_key")) {
    return ConfigFault(
        "the s3 settings access_key_id and secret_access_key go together. Give both");
  }
  // Not among the options below, because the search for a bucket's region needs it too.
  static const arrow::Status trusted =
      arrow::fs::Initialize({.tls_ca_file_path = SystemCertificates()});
  ARROW_RETURN_NOT_OK(trusted);
  ARROW_RETURN_NOT_OK(arrow::fs::EnsureS3Initialized());
  has_used_s3 = true;

  auto options = s3.contains("access_key_id")
                     ? arrow::fs::S3Options::FromAccessKey(Setting(s3, "access_key_id"),
                                                           Setting(s3, "secret_access_key"),
                                                           Setting(s3, "session_token"))
                     : arrow::fs::S3Options::Defaults();
  std::string endpoint = Setting(s3, "endpoint", {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"});
  options.scheme =
      TakeScheme(endpoint, Lower(Setting(s3, "use_ssl")) == "false" ? "http" : "https");
  options.region = Setting(s3, "region", {"AWS_REGION", "AWS_DEFAULT_REGION"});
  if (options.region.empty() && endpoint.empty()) {
    ARROW_ASSIGN_OR_RAISE(options.region, arrow::fs::ResolveS3BucketRegion(url.bucket));
  }
  if (options.region.empty()) options.region = "us-east-1";
  const std::string style = Lower(Setting(s3, "url_style"));
  if (style == "path" && endpoint.empty()) endpoint = "s3." + options.region + ".amazonaws.com";
  options.endpoint_override = endpoint;
  options.force_virtual_addressing = style == "vhost";
  options.connect_timeout = kConnectSeconds;
  options.request_timeout = kSilenceSeconds;
  options.retry_strategy = arrow::fs::S3RetryStrategy::GetAwsDefaultRetryStrategy(kRetries);
  options.allow_delayed_open = true;
  return arrow::fs::S3FileSystem::Make(options);
}

arrow::Result<FilesPtr> ConnectGcs() {
  std::string emulator = Environment("STORAGE_EMULATOR_HOST");
  auto options =
      emulator.empty() ? arrow::fs::GcsOptions::Defaults() : arrow::fs::GcsOptions::Anonymous();
  options.scheme = TakeScheme(emulator, emulator.empty() ? "https" : "http");
  options.endpoint_override = emulator;
  options.retry_limit_seconds = kSilenceSeconds;
  return arrow::fs::GcsFileSystem::Make(options);
}

arrow::Result<FilesPtr> ConnectAzure(const BucketUrl& url) {
  arrow::fs::AzureOptions options;
  options.account_name = url.account.empty() ? Environment("AZURE_STORAGE_ACCOUNT") : url.account;
  if (options.account_name.empty()) {
    return ConfigFault(
        "the URL names no Azure storage account. Set AZURE_STORAGE_ACCOUNT, or write "
        "az://ACCOUNT.blob.core.windows.net/CONTAINER/");
  }
  if (std::string endpoint = Environment("AZURE_STORAGE_SERVICE_ENDPOINT"); !endpoint.empty()) {
    options.dfs_storage_scheme = options.blob_storage_scheme = TakeScheme(endpoint, "https");
    options.dfs_storage_authority = options.blob_storage_authority = endpoint;
  }
  const std::string key = Environment("AZURE_STORAGE_KEY");
  const std::string token = Environment("AZURE_STORAGE_SAS_TOKEN");
  RegisterSecret(key);
  RegisterSecret(token);
  if (!key.empty()) {
    ARROW_RETURN_NOT_OK(options.ConfigureAccountKeyCredential(key));
  } else if (!token.empty()) {
    ARROW_RETURN_NOT_OK(
        options.ConfigureSASCredential(token.starts_with('?') ? token : "?" + token));
  }
  return arrow::fs::AzureFileSystem::Make(options);
}

/// Arrow passes on a store's own code for a failure only as text.
bool Mentions(const arrow::Status& status, std::initializer_list<std::string_view> codes) {
  return std::ranges::any_of(codes, [&](auto code) { return status.message().contains(code); });
}

bool IsRefusal(const arrow::Status& status) {
  return arrow::internal::ErrnoFromStatus(status) == EACCES ||
         Mentions(status, {"ACCESS_DENIED", "INVALID_ACCESS_KEY_ID", "SIGNATURE_DOES_NOT_MATCH",
                           "AuthorizationHeaderMalformed", "HTTP status 301", "HTTP status 400",
                           "AuthenticationFailed", "AuthorizationFailure",
                           "AuthorizationPermissionMismatch"});
}

/// Lists a folder that is not there, which asks for no more rights than we need.
arrow::Status Probe(arrow::fs::FileSystem& files, const BucketUrl& url) {
  // Only S3 tells a missing bucket from a missing folder.
  if (url.store != Store::kS3) {
    const auto bucket = files.GetFileInfo(url.bucket);
    if (bucket.ok() && !bucket->IsDirectory()) return arrow::Status::IOError("NO_SUCH_BUCKET");
  }
  arrow::fs::FileSelector selector;
  selector.base_dir = url.path() + (url.key.empty() || url.key.ends_with('/') ? "" : "/") + "none";
  selector.allow_not_found = url.store != Store::kS3;
  return files.GetFileInfo(selector).status();
}

/// Holds a small file until it is closed. After a failure it takes further bytes and drops them, so
/// that there is one place at which to deal with that.
class Upload final : public arrow::io::OutputStream {
 public:
  Upload(std::shared_ptr<Bucket> bucket, std::string path)
      : bucket_(std::move(bucket)), path_(std::move(path)) {}

  using OutputStream::Write;
  arrow::Status Write(const void* data, int64_t bytes) override {
    position_ += bytes;
    if (!status_.ok()) return arrow::Status::OK();
    if (position_ <= kSmallFileBytes) return held_.Append(data, bytes);
    status_ = Send(data, bytes);
    return arrow::Status::OK();
  }

  arrow::Status Close() override {
    closed_ = true;
    if (status_.ok()) status_ = Start();
    if (status_.ok()) status_ = out_->Close();
    if (!status_.ok()) std::ignore = Abort();
    return bucket_->Judge(status_);
  }

  arrow::Status Abort() override {
    closed_ = true;
    return out_ ? out_->Abort() : arrow::Status::OK();
  }

  arrow::Result<int64_t> Tell() const override { return position_; }
  bool closed() const override { return closed_; }

 private:
  arrow::Status Start() {
    if (out_) return arrow::Status::OK();
    ARROW_ASSIGN_OR_RAISE(out_, bucket_->files().OpenOutputStream(path_));
    ARROW_ASSIGN_OR_RAISE(const auto held, held_.Finish());
    return out_->Write(held);
  }

  arrow::Status Send(const void* data, int64_t bytes) {
    ARROW_RETURN_NOT_OK(Start());
    ARROW_RETURN_NOT_OK(out_->Write(data, bytes));
    if (position_ - flushed_ < std::min(kMaxUnsentBytes, BytesFor(MemoryUse::kFiles) / 8))
      return arrow::Status::OK();
    flushed_ = position_;
    return out_->Flush();
  }

  const std::shared_ptr<Bucket> bucket_;
  const std::string path_;
  arrow::BufferBuilder held_;
  std::shared_ptr<arrow::io::OutputStream> out_;
  arrow::Status status_;
  int64_t position_ = 0;
  int64_t flushed_ = 0;
  bool closed_ = false;
};

/// A file whose failures are judged.
class Download final : public arrow::io::RandomAccessFile {
 public:
  Download(std::shared_ptr<Bucket> bucket, std::shared_ptr<RandomAccessFile> file)
      : bucket_(std::move(bucket)), file_(std::move(file)) {}

  using RandomAccessFile::ReadAt;
  arrow::Result<int64_t> ReadAt(int64_t position, int64_t bytes, void* out) override {
    return bucket_->Judge(file_->ReadAt(position, bytes, out));
  }
  arrow::Result<std::shared_ptr<arrow::Buffer>> ReadAt(int64_t position, int64_t bytes) override {
    return bucket_->Judge(file_->ReadAt(position, bytes));
  }
  arrow::Result<int64_t> Read(int64_t bytes, void* out) override {
    return bucket_->Judge(file_->Read(bytes, out));
  }
  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t bytes) override {
    return bucket_->Judge(file_->Read(bytes));
  }
  arrow::Result<int64_t> GetSize() override { return file_->GetSize(); }
  arrow::Status Seek(int64_t position) override { return file_->Seek(position); }
  arrow::Result<int64_t> Tell() const override { return file_->Tell(); }
  arrow::Status Close() override { return file_->Close(); }
  bool closed() const override { return file_->closed(); }

 private:
  const std::shared_ptr<Bucket> bucket_;
  const std::shared_ptr<RandomAccessFile> file_;
};

}  // namespace

bool IsSecretS3Setting(std::string_view name) {
  return name.contains("secret") || name.contains("token") || name.contains("key");
}

arrow::Status CheckS3Setting(const std::string& name, const std::string& value) {
  static const std::vector<std::string> names = {
      "endpoint",          "region",       "url_style", "use_ssl", "access_key_id",
      "secret_access_key", "session_token"};
  if (IsSecretS3Setting(name)) RegisterSecret(value);
  if (!std::ranges::contains(names, name)) {
    return ConfigFault(fmt::format("{} is not an s3 setting.{} The settings are {}", Quoted(name),
                                   DidYouMean(name, names), fmt::join(names, ", ")));
  }
  const std::string folded = Lower(value);
  if (value.empty()) return ConfigFault(name + " is empty. Give a value, or leave it out");
  if (name == "url_style" && folded != "path" && folded != "vhost") {
    return ConfigFault(fmt::format("{} is not a url_style. Use path or vhost", Quoted(value)));
  }
  if (name == "use_ssl" && folded != "true" && folded != "false") {
    return ConfigFault(fmt::format("use_ssl cannot be {}. Use true or false", Quoted(value)));
  }
  if (name != "endpoint") return arrow::Status::OK();
  std::string address = value;
  const std::string scheme = TakeScheme(address, "https");
  if ((scheme != "http" && scheme != "https") || address.empty() ||
      address.find_first_of("@? ") != std::string::npos) {
    return ConfigFault("the endpoint must be a host and a port, as in localhost:9000, and no more");
  }
  return arrow::Status::OK();
}

arrow::Result<BucketUrl> BucketUrl::Parse(std::string_view url) {
  const size_t scheme_end = url.find("://");
  const std::string scheme = Lower(url.substr(0, scheme_end));
  const auto* known = std::ranges::find(kSchemes, scheme, [](auto entry) { return entry.first; });
  if (known == std::end(kSchemes)) {
    return ConfigFault(fmt::format(
        "files cannot be kept at {}. Use a folder, or a URL that starts with s3://, gs:// or az://",
        Quoted(scheme + "://")));
  }
  url.remove_prefix(scheme_end + 3);
  const auto take_part = [&] {
    const std::string part(url.substr(0, url.find('/')));
    url.remove_prefix(std::min(url.size(), part.size() + 1));
    return part;
  };
  BucketUrl parsed{known->second, "", take_part()};
  // Azure has two more forms: CONTAINER@ACCOUNT.HOST/KEY and ACCOUNT.HOST/CONTAINER/KEY.
  if (parsed.store == Store::kAzure && parsed.bucket.contains('.')) {
    const std::string authority = parsed.bucket;
    const size_t host = authority.find('@') + 1;
    parsed.account = authority.substr(host, authority.find('.', host) - host);
    parsed.bucket = host > 0 ? authority.substr(0, host - 1) : take_part();
  }
  parsed.key = url;
  if ((parsed.account + parsed.bucket).find_first_of("@:?") != std::string::npos ||
      parsed.key.contains('?')) {
    return ConfigFault(
        "a bucket's URL is stored for all to read, so it cannot hold a user or options. Give those "
        "as s3 settings, or in the environment");
  }
  if (parsed.bucket.empty())
    return ConfigFault("the URL names no bucket. Write s3://BUCKET/FOLDER/");
  return parsed;
}

arrow::Result<std::shared_ptr<Bucket>> Bucket::Connect(const BucketUrl& url, const S3Settings& s3) {
  const auto files = url.store == Store::kS3    ? ConnectS3(url, s3)
                     : url.store == Store::kGcs ? ConnectGcs()
                                                : ConnectAzure(url);
  if (FailureOf(files.status()) == Failure::kConfig) return files.status();
  auto bucket = std::make_shared<Bucket>(files.ValueOr(nullptr), url.bucket);
  const arrow::Status status = files.ok() ? Probe(**files, url) : files.status();
  if (Mentions(status, {"NO_SUCH_BUCKET", "' not found"})) {
    return arrow::Status::IOError("the bucket ", Quoted(url.bucket),
                                  " does not exist. Nothing was ",
                                  "changed. Create it, or check its name and the endpoint");
  }
  if (arrow::internal::ErrnoFromStatus(status) != ENOENT)
    ARROW_RETURN_NOT_OK(bucket->Judge(status));
  return bucket;
}

arrow::Status Bucket::Judge(const arrow::Status& status) {
  away_ = false;
  if (status.ok()) return status;
  const std::string message = Printable(Redact(status.message()));
  if (!status.IsIOError() || arrow::internal::ErrnoFromStatus(status) == ENOENT) {
    return status.WithMessage(message);
  }
  if (IsRefusal(status)) {
    return arrow::Status::IOError(
        "the bucket ", Quoted(name_), " refuses access: ", message,
        ". Check the keys and the region, and that they may list, read, write and delete there");
  }
  away_ = true;
  return Retryable(fmt::format("the bucket {} is not available: {}", Quoted(name_), message));
}

std::shared_ptr<arrow::io::OutputStream> Bucket::Create(std::string path) {
  return std::make_shared<Upload>(shared_from_this(), std::move(path));
}

arrow::Result<std::shared_ptr<arrow::io::RandomAccessFile>> Bucket::Open(const std::string& path) {
  ARROW_ASSIGN_OR_RAISE(auto file, Judge(files_->OpenInputFile(path)));
  ARROW_ASSIGN_OR_RAISE(const int64_t bytes, Judge(file->GetSize()));
  if (bytes > kSmallFileBytes)
    return std::make_shared<Download>(shared_from_this(), std::move(file));
  ARROW_ASSIGN_OR_RAISE(auto whole, Judge(file->ReadAt(0, bytes)));
  return std::make_shared<arrow::io::BufferReader>(std::move(whole));
}

}  // namespace tailrace
