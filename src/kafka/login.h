#pragma once

#include <map>
#include <string>
#include <string_view>

#include <arrow/status.h>

namespace tailrace::kafka {

/// A configuration fault if librdkafka would take these properties, and could never log in.
arrow::Status CheckLogin(const std::map<std::string, std::string>& properties);

/// The cause and the remedy, if a line of librdkafka's log says that a login, a certificate or a
/// write was refused. "" for anything else, such as a connection that broke during a handshake.
/// Only the text tells those apart: they share their error codes.
std::string ExplainRefusal(std::string_view facility, std::string_view line);

}  // namespace tailrace::kafka
