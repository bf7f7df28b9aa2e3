#include "tailrace/codec/json_encoder.h"

#include <set>

#include <arrow/array/util.h>
#include <arrow/extension/json.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/encode_rows.h"
#include "codec/json_writer.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

// Most readers would keep only one of two members with the same name.
arrow::Status CheckMemberNames(const arrow::FieldVector& fields) {
  std::set<std::string_view> names;
  for (const auto& field : fields) {
    if (!names.insert(field->name()).second) {
      return ConfigFault(
          fmt::format("a JSON object cannot hold two fields named {}. Give each a name of its own",
                      Quoted(field->name())));
    }
    if (field->type()->num_fields() > 0) {
      ARROW_RETURN_NOT_OK(At(Quoted(field->name()), CheckMemberNames(field->type()->fields())));
    }
  }
  return arrow::Status::OK();
}

class JsonEncoder final : public Encoder {
 public:
  arrow::Status Check(const arrow::Schema& schema) const override {
    return CheckMemberNames(schema.fields());
  }

  arrow::Result<Encoded> Encode(const Outgoing& outgoing) const override {
    const arrow::RecordBatch& rows = *outgoing.rows;
    const arrow::Field root("", arrow::struct_(rows.schema()->fields()));
    const arrow::ArrayData objects(root.type(), rows.num_rows(), {nullptr}, rows.column_data(), 0);
    JsonWriter writer(objects, root);
    return EncodeRows(
        rows.num_rows(), [](int64_t) { return false; },
        [&](int64_t row, ByteBuffer& out) { return writer.Write(row, out); });
  }
};

}  // namespace

std::shared_ptr<Encoder> MakeJsonEncoder() { return std::make_shared<JsonEncoder>(); }

arrow::Result<std::shared_ptr<arrow::Array>> ToJsonText(const arrow::Array& values) {
  JsonWriter writer(*values.data(), arrow::Field("the column", values.type()));
  ARROW_ASSIGN_OR_RAISE(const Encoded text,
                        EncodeRows(
                            values.length(), [&](int64_t row) { return writer.IsNull(row); },
                            [&](int64_t row, ByteBuffer& out) { return writer.Write(row, out); }));
  if (!text.faults.empty()) return arrow::Status::Invalid(text.faults.detail(*text.faults.begin()));
  const auto data = text.values->data()->Copy();
  data->type = arrow::extension::json();
  return arrow::MakeArray(data);
}

}  // namespace tailrace
