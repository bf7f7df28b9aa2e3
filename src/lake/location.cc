#include "lake/location.h"

#include <filesystem>

#include <fmt/format.h>

#include "base/text.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSqlitePrefix = "sqlite:";

std::string Absolute(const std::string& path) {
  std::error_code ignored;
  return fs::absolute(path, ignored).lexically_normal();
}

std::string Folder(const std::string& path) { return Absolute(path + "/"); }

bool IsSameFolder(const std::string& left, const std::string& right) {
  std::error_code ignored;
  return Folder(left) == Folder(right) || fs::equivalent(left, right, ignored);
}

/// Only the scheme is shown: the rest may hold a password.
arrow::Status CheckLocal(const std::string& data_path) {
  const size_t end = data_path.find("://");
  if (end == std::string::npos) return arrow::Status::OK();
  return ConfigFault(
      fmt::format("data files at {} are not supported yet. Use a folder on a local disk",
                  Quoted(data_path.substr(0, end + 3))));
}

}  // namespace

arrow::Result<Location> Locate(const LakeOptions& options) {
  const std::string folded = Lower(options.catalog);
  for (const std::string_view other : {"postgres", "mysql", "duckdb"}) {
    if (folded.starts_with(other) && folded.contains(':')) {
      return ConfigFault(fmt::format("a {} catalog is not supported yet. Use sqlite:PATH", other));
    }
  }
  if (!folded.starts_with(kSqlitePrefix) || folded == kSqlitePrefix || folded.ends_with('/')) {
    return ConfigFault(
        "the catalog must be \"sqlite:\" and the path of a file, as in sqlite:lake/catalog.sqlite");
  }
  if (options.catalog.contains('\0') || options.data.contains('\0') || !IsUtf8(options.data)) {
    return ConfigFault("a lake's paths must be UTF-8 text without NUL. Choose another folder");
  }
  ARROW_RETURN_NOT_OK(CheckLocal(options.data));
  return Location{Absolute(options.catalog.substr(kSqlitePrefix.size())),
                  options.data.empty() ? "" : Folder(options.data)};
}

arrow::Result<std::string> ResolveDataPath(const std::string& stored, const std::string& wanted) {
  ARROW_RETURN_NOT_OK(CheckLocal(stored));
  if (stored.starts_with('/')) {
    if (wanted.empty() || IsSameFolder(stored, wanted)) return stored;
    return ConfigFault(fmt::format(
        "its files are in \"{}\", not \"{}\". Nothing was changed. Give that folder, or none",
        Printable(stored), Printable(wanted)));
  }
  // DuckDB takes a relative path from wherever it runs, which need not be where we do.
  std::error_code ignored;
  if (wanted.empty() ? fs::is_directory(stored, ignored) : IsSameFolder(stored, wanted)) {
    return Folder(stored);
  }
  if (wanted.ends_with(("/" / fs::path(stored + "/")).lexically_normal().string())) return wanted;
  return ConfigFault(
      fmt::format("its files are in the relative path \"{}\". Nothing was changed. Give the whole "
                  "path of that folder as `data`",
                  Printable(stored)));
}

}  // namespace tailrace::lake
