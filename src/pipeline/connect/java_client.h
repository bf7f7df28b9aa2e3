#pragma once

#include <functional>
#include <string>
#include <string_view>

#include <arrow/result.h>

#include "codec/connect/settings.h"

namespace tailrace::connect {

/// Refuses a file that the config may not name.
using FileCheck = std::function<arrow::Status(const std::string& path)>;

/// Reads the Java client's settings under `java`, and returns them as librdkafka's. Keys that it
/// does not know are left alone. `check_file` is null for the operator's own settings; with it,
/// those that make the client run a command are refused.
Properties TranslateClient(const Settings& java, const FileCheck& check_file);

/// Whether a client with these librdkafka properties runs kinit, through a shell.
bool UsesKerberos(Properties properties);
inline constexpr std::string_view kNoKerberos =
    "Kerberos, the default mechanism, runs a command, so only the worker's properties can ask for "
    "it. Set sasl.mechanism to another";

/// Whether a property, of either client, is about encryption or credentials.
bool IsAboutSecurity(std::string_view name);

/// Reads a converter's `schema.registry.*` and authentication, apart from the URL, and returns them
/// as `RegistryOptions::properties`.
Properties TranslateRegistryClient(const Settings& converter, const FileCheck& check_file);

}  // namespace tailrace::connect
