#include "pipeline/line_reader.h"

#include <cerrno>
#include <cstring>
#include <filesystem>

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include "base/text.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

arrow::Status CannotRead(const std::string& name) {
  const char* cause = std::strerror(errno);
  return ConfigFault(
      fmt::format("cannot read {}: {}. Give the path of a JSON Lines file", Quoted(name), cause));
}

}  // namespace

arrow::Result<std::unique_ptr<LineReader>> LineReader::Open(const std::string& path,
                                                            int64_t max_line_bytes) {
  std::unique_ptr<LineReader> reader(new LineReader);
  const bool is_stdin = path == "-";
  reader->name_ = is_stdin ? "standard input" : path;
  reader->max_line_bytes_ = max_line_bytes;
  reader->descriptor_ = is_stdin ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (reader->descriptor_ < 0) return CannotRead(reader->name_);
  reader->is_regular_file_ = !is_stdin && std::filesystem::is_regular_file(path);
  ARROW_RETURN_NOT_OK(reader->Fill());
  return reader;
}

LineReader::~LineReader() {
  if (descriptor_ >= 0) close(descriptor_);
}

arrow::Status LineReader::Fill() {
  constexpr int kWaitMs = 100;
  pollfd input{.fd = descriptor_, .events = POLLIN};
  if (poll(&input, 1, kWaitMs) <= 0) return arrow::Status::OK();
  const size_t size = pending_.size();
  pending_.resize(size + kBatchBytes);
  const ssize_t count = read(descriptor_, &pending_[size], kBatchBytes);
  if (count < 0) return CannotRead(name_);
  pending_.resize(size + count);
  ended_ = count == 0;
  if (ended_ && !pending_.empty()) pending_ += '\n';
  return arrow::Status::OK();
}

arrow::Result<Records> LineReader::Next(const TopicPartition& origin, const std::stop_token& stop) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  RecordsBuilder builder;
  while (!at_end() && !stop.stop_requested()) {
    std::string_view rest = pending_;
    for (size_t end = 0; (end = rest.find('\n')) != std::string_view::npos; ++line_) {
      std::string_view line = rest.substr(0, end);
      if (std::ssize(line) > max_line_bytes_) break;
      rest.remove_prefix(end + 1);
      if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
      if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
      if (line.ends_with('\r')) line.remove_suffix(1);
      builder.Append({.value = line, .offset = line_});
    }
    pending_.erase(0, pending_.size() - rest.size());
    if (builder.size() > 0) break;
    if (std::ssize(pending_) > max_line_bytes_) {
      return ConfigFault(
          fmt::format("{} line {}: longer than the limit of {} MiB. Put one record on each line",
                      Printable(name_), line_, max_line_bytes_ >> 20));
    }
    if (!ended_) ARROW_RETURN_NOT_OK(Fill());
  }
  return builder.Finish(origin);
}

}  // namespace tailrace
