#include "pipeline/schema_file.h"

#include <filesystem>
#include <set>

#include <fmt/format.h>

#include "base/replace.h"
#include "base/text.h"
#include "codec/parse_schema.h"
#include "pipeline/small_file.h"

namespace tailrace {
namespace {

namespace fs = std::filesystem;

constexpr SmallFile kSchemaFile{.max_bytes = 4 << 20,
                                .limit_for = " for a schema",
                                .called = "the schema ",
                                .remedy = "Give a file's path"};
constexpr size_t kMaxImports = 1000;

/// However it was saved, a schema is registered as the same text.
arrow::Result<std::string> ReadSchemaText(const fs::path& path) {
  ARROW_ASSIGN_OR_RAISE(std::string text, kSchemaFile.Read(path));
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return ReplaceAll(std::move(text), "\r\n", "\n");
}

arrow::Result<fs::path> Locate(const std::string& import, const fs::path& start) {
  std::error_code unknown;
  for (fs::path folder = start;; folder = folder.parent_path()) {
    if (fs::exists(folder / import, unknown)) return folder / import;
    if (!folder.has_relative_path()) break;
  }
  return ConfigFault(fmt::format("the import {} is not in {} or a folder above it. Put it there",
                                 Quoted(import), Quoted(start.string())));
}

arrow::Status AddImports(const std::string& text, const fs::path& folder,
                         std::set<std::string>& seen, std::vector<SchemaImport>& imports) {
  ARROW_ASSIGN_OR_RAISE(const auto names, ProtobufImports(text));
  for (const std::string& name : names) {
    if (!seen.insert(name).second) continue;
    if (seen.size() > kMaxImports)
      return ConfigFault(fmt::format("it has more than {} imports", kMaxImports));
    ARROW_ASSIGN_OR_RAISE(const fs::path path, Locate(name, folder));
    ARROW_ASSIGN_OR_RAISE(std::string imported, ReadSchemaText(path));
    ARROW_RETURN_NOT_OK(At(Quoted(name), AddImports(imported, folder, seen, imports)));
    imports.push_back({name, std::move(imported)});
  }
  return arrow::Status::OK();
}

}  // namespace

arrow::Result<SchemaText> ReadSchemaFile(const std::string& path, SchemaFormat format) {
  SchemaText schema;
  ARROW_ASSIGN_OR_RAISE(schema.text, ReadSchemaText(path));
  if (format != SchemaFormat::kProtobuf) return schema;
  std::set<std::string> seen;
  const fs::path folder = fs::absolute(path).parent_path();
  ARROW_RETURN_NOT_OK(
      AsConfigFault(At(Quoted(path), AddImports(schema.text, folder, seen, schema.imports))));
  return schema;
}

}  // namespace tailrace
