#include "lake/location.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <libpq-fe.h>

#include "base/bucket.h"
#include "base/replace.h"
#include "base/text.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace lake {
namespace {

namespace fs = std::filesystem;

using Keywords = std::map<std::string, std::string>;

/// A catalog's kind, and where the rest of it starts.
struct Prefix {
  Dialect dialect;
  size_t size;
};

/// Takes what DuckDB's ATTACH takes.
std::optional<Prefix> PrefixOf(const std::string& catalog) {
  constexpr std::string_view kDuckLake = "ducklake:";
  constexpr std::pair<std::string_view, Dialect> kPrefixes[] = {
      {"sqlite:", Dialect::kSqlite},
      {"duckdb:", Dialect::kDuckDb},
      {"postgres:", Dialect::kPostgres},
      {"postgresql:", Dialect::kPostgres}};
  std::string folded = Lower(catalog);
  const size_t start = folded.starts_with(kDuckLake) ? kDuckLake.size() : 0;
  folded.erase(0, start);
  for (const auto& [prefix, dialect] : kPrefixes) {
    if (!folded.starts_with(prefix)) continue;
    const bool is_url = dialect == Dialect::kPostgres && folded.substr(prefix.size(), 2) == "//";
    return Prefix{dialect, start + (is_url ? 0 : prefix.size())};
  }
  const bool is_file = start > 0 || folded.ends_with(".ducklake") || folded.ends_with(".duckdb");
  if (is_file && !folded.contains(':')) return Prefix{Dialect::kDuckDb, start};
  return std::nullopt;
}

bool IsSecret(const std::string& keyword) {
  return keyword.contains("password") || keyword.contains("secret") || keyword.ends_with("_key");
}

bool IsSameFolder(const std::string& left, const std::string& right) {
  const auto left_folder = FolderOf(left);
  const auto right_folder = FolderOf(right);
  if (!left_folder.ok() || !right_folder.ok()) return false;
  if (IsRemote(*left_folder) && IsRemote(*right_folder)) {
    return *BucketUrl::Parse(*left_folder) == *BucketUrl::Parse(*right_folder);
  }
  std::error_code ignored;
  return *left_folder == *right_folder || fs::equivalent(left, right, ignored);
}

}  // namespace

std::string ConnectionText(const Keywords& keywords) {
  std::vector<std::string> pairs;
  for (const auto& [keyword, value] : keywords) {
    const bool plain =
        !value.empty() && !IsSecret(keyword) && value.find_first_of(" \t\r\n'\\") == value.npos;
    pairs.push_back(plain ? fmt::format("{}={}", keyword, value)
                          : fmt::format("{}='{}'", keyword,
                                        ReplaceAll(ReplaceAll(value, "\\", "\\\\"), "'", "\\'")));
  }
  return fmt::format("postgres:{}", fmt::join(pairs, " "));
}

// libpq's own account of a fault may quote a secret.
std::optional<Keywords> ParseConnection(const std::string& connection) {
  const std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)> options(
      PQconninfoParse(connection.c_str(), nullptr), PQconninfoFree);
  // As it was typed, a password may be escaped, or be in something that cannot be parsed.
  const size_t user_end = connection.rfind('@');
  const size_t colon = connection.find(':', connection.find("://") + 3);
  if (connection.contains("://") && colon < user_end && user_end != std::string::npos) {
    RegisterSecret(connection.substr(colon + 1, user_end - colon - 1));
  }
  if (!options) return std::nullopt;
  Keywords keywords;
  for (const PQconninfoOption* option = options.get(); option->keyword != nullptr; ++option) {
    if (option->val == nullptr) continue;
    keywords[option->keyword] = option->val;
    if (IsSecret(option->keyword)) RegisterSecret(option->val);
  }
  // A URL's password ends up in these if it holds an unescaped `@`, `/` or `:`.
  const auto part = [&](const char* name) { return keywords.contains(name) ? keywords[name] : ""; };
  if (part("host").find('@', 1) != std::string::npos ||
      part("port").find_first_not_of("0123456789,") != std::string::npos ||
      (connection.contains("://") && part("dbname").contains('@'))) {
    return std::nullopt;
  }
  return keywords;
}

std::optional<size_t> CatalogPathStart(const std::string& catalog) {
  const auto prefix = PrefixOf(catalog);
  if (!prefix || prefix->dialect == Dialect::kPostgres || prefix->size == catalog.size()) {
    return std::nullopt;
  }
  return prefix->size;
}

arrow::Result<Location> Locate(const LakeOptions& options) {
  const auto prefix = PrefixOf(options.catalog);
  const bool is_file = !prefix || prefix->dialect != Dialect::kPostgres;
  if (!prefix || prefix->size == options.catalog.size() || options.catalog.contains('\0') ||
      (is_file && (options.catalog.ends_with('/') || IsRemote(options.catalog)))) {
    return ConfigFault(
        "the catalog must be a PostgreSQL database or a local file. Write it as in "
        "postgres:dbname=lake host=db, sqlite:lake/catalog.sqlite or duckdb:lake/catalog.duckdb");
  }
  Location location{prefix->dialect, options.catalog.substr(prefix->size)};
  if (is_file) {
    std::error_code ignored;
    location.shown = location.catalog = fs::absolute(location.catalog, ignored).lexically_normal();
  } else {
    auto keywords = ParseConnection(location.catalog);
    if (!keywords) {
      return ConfigFault(
          "the catalog is not a PostgreSQL connection string. Write it as in postgres:dbname=lake "
          "host=db user=me password='a b', or as a postgresql:// URL with its password escaped");
    }
    std::erase_if(*keywords, [](const auto& entry) {
      return !std::ranges::contains(std::array{"dbname", "host", "port", "service"}, entry.first);
    });
    location.shown = ConnectionText(*keywords);
  }
  for (const auto& [name, value] : options.s3) ARROW_RETURN_NOT_OK(CheckS3Setting(name, value));
  if (!options.data.empty()) {
    ARROW_ASSIGN_OR_RAISE(location.data_path, FolderOf(options.data));
  }
  return location;
}

arrow::Result<std::string> ResolveDataPath(const std::string& stored, const std::string& wanted) {
  if (stored.starts_with('/') || IsRemote(stored)) {
    ARROW_ASSIGN_OR_RAISE(const std::string folder, FolderOf(stored));
    if (wanted.empty() || IsSameFolder(stored, wanted)) {
      return IsRemote(stored) == IsRemote(folder) ? stored : folder;
    }
    return ConfigFault(fmt::format(
        "its files are in \"{}\", not \"{}\". Nothing was changed. Give that folder, or none",
        Printable(stored), Printable(wanted)));
  }
  // DuckDB takes a relative path from wherever it runs, which need not be where we do.
  std::error_code ignored;
  if (wanted.empty() ? fs::is_directory(stored, ignored) : IsSameFolder(stored, wanted)) {
    return FolderOf(stored);
  }
  if (wanted.ends_with(("/" / fs::path(stored + "/")).lexically_normal().string())) return wanted;
  return ConfigFault(
      fmt::format("its files are in the relative path \"{}\". Nothing was changed. Give the whole "
                  "path of that folder as `data`",
                  Printable(stored)));
}

}  // namespace lake

std::string Lake::WithoutPassword(const std::string& catalog, const std::string& replacement) {
  if (lake::CatalogPathStart(catalog)) return catalog;
  const auto prefix = lake::PrefixOf(catalog);
  auto keywords = prefix ? lake::ParseConnection(catalog.substr(prefix->size)) : std::nullopt;
  if (!keywords) return replacement;
  bool has_secret = false;
  for (auto& [keyword, value] : *keywords) {
    if (!lake::IsSecret(keyword)) continue;
    value = replacement;
    has_secret = true;
  }
  return has_secret ? lake::ConnectionText(*keywords) : catalog;
}

}  // namespace tailrace
