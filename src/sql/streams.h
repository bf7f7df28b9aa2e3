#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <arrow/status.h>

#include "duck/syntax.h"

namespace tailrace::sql {

/// Every mention of a relation in `tree`, in the order of the text.
std::vector<const duck::Tree*> RelationsIn(const duck::Tree& tree);

/// The first mention of each.
std::vector<const duck::Tree*> FirstMentions(const duck::Tree& query);

/// A relation's name with its qualifiers, which are most likely the start of a name with dots.
std::string FullName(const duck::Tree& table);

bool ReadsStream(const duck::Tree& tree);

/// The first table of a FROM clause that reads a stream.
duck::Tree& StreamOf(duck::Tree& table);

/// Admits a query whose result on a whole stream is its results on the stream's records, one after
/// another: each SELECT reads one stream, through a chain of FROM clauses and UNION ALLs, and
/// nothing on the way looks at a second record. Anything else is a configuration fault that names
/// the construct.
arrow::Status CheckStateless(const duck::Tree& query, std::string_view sql);

}  // namespace tailrace::sql
