// Arrow IPC streams, and the gzip that may be around any value.

#include <arrow/record_batch.h>

#include "fuzz/decoding.h"
#include "tailrace/codec/arrow_ipc.h"
#include "tailrace/codec/gzip.h"
#include "tailrace/codec/text.h"

namespace tailrace::fuzz {
namespace {

/// Small, so that inputs reach them quickly.
constexpr ArrowLimits kLimits{.max_bytes = 256 << 10, .max_rows = 4096};
constexpr int64_t kMaxInflatedBytes = 2048;

void FuzzStreams(Input& input) {
  static const Strings declarations = {"",
                                       "a bigint not null\nb varchar",
                                       "a double\nb json",
                                       "a json\nb blob",
                                       "a decimal(9,3)\nb decimal(38,0)",
                                       "a timestamptz\nb date",
                                       "a time\nb uuid",
                                       "a bigint[]\nb double[]",
                                       "a struct(n tinyint, s json)",
                                       "a map(varchar, bigint[])"};
  ArrowDecoderOptions options{.limits = kLimits};
  options.columns = ColumnsOf(declarations[input.Choose(declarations.size())]);
  options.infer = options.columns.empty() || input.Choose(2) == 1;
  const Strings values = input.TakeRest();
  if (values.empty()) return;
  DecodeChecked(*Must(MakeArrowDecoder(options)), RecordsOf(values), RowsPerRecord::kAny);
  if (const auto batch = DeserializeBatch(values[0], kLimits); batch.ok()) {
    Must((*batch)->ValidateFull());
  }
}

Strings Compressed(const Strings& values) {
  const Batch rows = DecodeChecked(*MakeBytesDecoder(), RecordsOf(values)).rows;
  const Encoded encoded = Must(MakeGzipEncoder(MakeBytesEncoder())->Encode({.rows = rows}));
  Strings compressed;
  for (const auto value : *encoded.values) compressed.emplace_back(*value);
  return compressed;
}

void FuzzGzip(const Strings& values) {
  if (values.empty()) return;
  const auto decoder = MakeGzipDecoder(MakeBytesDecoder(), kMaxInflatedBytes);
  DecodeChecked(*decoder, RecordsOf(values));
  DecodeChecked(*MakeTextDecoder(), RecordsOf(values));
  // No mutation passes a checksum, so the values are also compressed, as members of one.
  std::string members;
  for (const std::string& member : Compressed(values)) members += member;
  std::string whole;
  for (const std::string& value : values) whole += value;
  const Batch rows = DecodeChecked(*decoder, RecordsOf({members})).rows;
  const bool fits = std::ssize(whole) <= kMaxInflatedBytes;
  Require(rows->num_rows() == (fits ? 1 : 0), "a row exactly when it is within the limit");
  Require(!fits || arrow::BinaryArray(rows->column_data(0)).GetView(0) == whole, "the same bytes");
}

void FuzzArrow(Input input) {
  input.Choose(8) == 1 ? FuzzGzip(input.TakeRest()) : FuzzStreams(input);
}

Strings ArrowSeeds() {
  Strings seeds{Seed({1}, Compressed({"", std::string(kMaxInflatedBytes, 'a'), "abcabc"}))};
  for (const std::string& stream : SampleStreams()) {
    seeds.push_back(Seed({0}, {stream}));
    seeds.push_back(Seed({0}, {stream, stream}));
    seeds.push_back(Seed({0, 3}, {stream}));
  }
  return seeds;
}

}  // namespace

const Target kArrowTarget{"arrow", FuzzArrow, ArrowSeeds};

}  // namespace tailrace::fuzz
