#pragma once

#include <memory>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

namespace tailrace {

/// `type` without dictionaries, runs, views or 64-bit offsets, at any depth. Its nested fields are
/// nullable, and the only extensions left are JSON and UUID.
std::shared_ptr<arrow::DataType> PlainType(const std::shared_ptr<arrow::DataType>& type);

/// Whether integers become doubles for fractions' sake, and decimals gain digits, as they may from
/// one version of a schema to the next.
enum class Promotions : bool { kNo, kYes };

/// The type that a column should become to hold values of the plain type `need`: wider numbers,
/// more struct fields, or anything in place of null. The very same field if nothing would help, or
/// if it is tagged as fixed.
std::shared_ptr<arrow::Field> Widen(const std::shared_ptr<arrow::Field>& have,
                                    const std::shared_ptr<arrow::DataType>& need,
                                    Promotions promote = Promotions::kNo);

/// The same values in the plain type `type`. Fails if any would change or be lost.
arrow::Result<std::shared_ptr<arrow::Array>> Conform(const std::shared_ptr<arrow::Array>& values,
                                                     const std::shared_ptr<arrow::DataType>& type);

/// A batch of no rows. Arrow's `MakeEmpty` fails on a nested JSON or UUID.
arrow::Result<std::shared_ptr<arrow::RecordBatch>> EmptyBatch(
    const std::shared_ptr<arrow::Schema>& schema);

}  // namespace tailrace
