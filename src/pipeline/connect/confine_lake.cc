#include "pipeline/connect/confine_lake.h"

#include <algorithm>

#include "base/storage.h"
#include "lake/location.h"
#include "tailrace/base/status.h"

namespace tailrace::connect {
namespace {

constexpr std::string_view kHarmlessKeywords[] = {"application_name", "channel_binding",
                                                  "connect_timeout",  "host",
                                                  "hostaddr",         "options",
                                                  "password",         "port",
                                                  "sslmode",          "target_session_attrs",
                                                  "sslpassword",      "user"};
constexpr std::string_view kFileKeywords[] = {"passfile", "sslcert", "sslcrl", "sslkey",
                                              "sslrootcert"};

/// Through a socket, the server may take the caller for the user that the worker runs as.
arrow::Status CheckHosts(const Properties& keywords, const Storage& storage) {
  const auto given = keywords.contains("host") ? keywords.find("host") : keywords.find("hostaddr");
  const std::string hosts = (given == keywords.end() ? "" : given->second) + ",";
  for (size_t at = 0; at < hosts.size(); at = hosts.find(',', at) + 1) {
    const std::string host = hosts.substr(at, hosts.find(',', at) - at);
    if (host.empty() || host.starts_with('@')) {
      return ConfigFault(
          "the worker does not allow its default or an abstract socket. Give a host");
    }
    if (!host.starts_with('/')) continue;
    // A path with `://` in it is a socket's all the same.
    if (IsRemote(host)) return ConfigFault("the worker does not allow this socket. Give a host");
    ARROW_RETURN_NOT_OK(storage.CheckAllowed(host));
  }
  return arrow::Status::OK();
}

arrow::Status ConfineConnection(const Providers& providers, const Storage& storage,
                                Properties& keywords) {
  for (const auto& [keyword, value] : keywords) {
    if (std::ranges::contains(kHarmlessKeywords, keyword) || keyword.starts_with("keepalives") ||
        (keyword == "dbname" && !value.contains('=') && !value.contains("://")) ||
        (keyword == "sslrootcert" && value == "system")) {
      continue;
    }
    // An empty one would mean the file in the worker's home.
    if (!std::ranges::contains(kFileKeywords, keyword) || value.empty()) {
      return ConfigFault("a posted config cannot use this " + keyword);
    }
    ARROW_RETURN_NOT_OK(providers.CheckFile(value, Author::kCaller));
  }
  ARROW_RETURN_NOT_OK(CheckHosts(keywords, storage));
  if (!keywords.contains("sslcert")) {
    keywords["sslcertmode"] = "disable";
  } else if (!keywords.contains("sslkey")) {
    return ConfigFault("a posted config cannot use the worker's own key. Give sslkey too");
  }
  keywords.insert({{"password", ""},
                   {"passfile", "/dev/null/none"},
                   {"gssencmode", "disable"},
                   {"require_auth", "!gss,!sspi"}});
  return arrow::Status::OK();
}

}  // namespace

LakeFaults ConfineLake(const WorkerSettings& worker, LakeOptions& lake) {
  lake.confined_to = worker.lake_folders;
  const Storage storage({}, lake.confined_to);
  const auto location = lake::Locate(lake);
  if (!location.ok()) return {location.status()};
  LakeFaults faults;
  if (!location->data_path.empty()) faults.data = storage.CheckAllowed(location->data_path);
  if (location->dialect != lake::Dialect::kPostgres) {
    faults.catalog = storage.CheckAllowed(location->catalog);
    return faults;
  }
  Properties keywords = lake::ParseConnection(location->catalog).value_or(Properties());
  faults.catalog = ConfineConnection(worker.providers, storage, keywords);
  lake.catalog = lake::ConnectionText(keywords);
  return faults;
}

}  // namespace tailrace::connect
