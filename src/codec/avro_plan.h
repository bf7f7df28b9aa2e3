#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "codec/avro_schema.h"

namespace tailrace::avro {

enum class Op : uint8_t {
  kNull,
  kBoolean,
  kInt,
  kLong,
  kFloat,
  kDouble,
  kString,
  kBytes,
  kEnum,
  kOptional,  ///< The writer's union of null and one other type, which is `inner`.
  kRecord,
  kArray,
  kMap,
  kPromote,  ///< A number, into a wider type.
  kTimeOfDay,
  kDecimal,
  kFixed,
  kUnion,    ///< The writer's.
  kBranch,   ///< `inner` goes into one branch of the reader's union.
  kDefault,  ///< `inner` reads `text`, not the record.
  kSkip,
  kJson,  ///< `inner` gives text, not columns.
  kFail,  ///< `text` says why a branch of the writer's union cannot be read.
};

struct Step;

/// A record's field, in the order in which it is read.
struct Member {
  const Step* step;
  /// Among the reader's fields. Negative if the reader has none for it.
  int column;
  std::string path;
};

/// How to read a value of the writer's type as one of the reader's.
struct Step {
  Op op = Op::kNull;
  /// The byte that stands for a value in kOptional; the column of kBranch.
  int index = 0;
  const Step* inner = nullptr;
  const Type* writer = nullptr;
  const Type* reader = nullptr;
  std::vector<Member> members;
  std::vector<const Step*> branches;
  /// The reader's symbol for each of the writer's, padded; without data if it has none.
  std::vector<std::string_view> symbols;
  /// The bytes that a value may add to its columns, beyond their width and what it holds.
  int64_t weight = 0;
  /// What to charge for each item of an array or a map.
  int64_t item_weight = 1;
  /// Followed by `ByteBuffer::kSlackBytes` that may be read.
  std::string_view text;
};

/// Steps point at each other, at `texts`, and at the two schemas.
struct Plan {
  SchemaPtr writer;
  SchemaPtr reader;
  std::deque<Step> steps;
  std::deque<std::string> texts;
  /// Reads into the struct of the reader's columns.
  const Step* root = nullptr;
};

/// Gives `plan` its steps, by Avro's rules of schema resolution.
arrow::Status Resolve(Plan& plan);

}  // namespace tailrace::avro
