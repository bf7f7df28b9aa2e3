#include "tailrace/codec/canonical_key.h"

#include <arrow/array/util.h>
#include <arrow/extension/json.h>
#include <arrow/record_batch.h>
#include <arrow/type_traits.h>

#include "codec/conform.h"
#include "codec/json_rewriter.h"
#include "codec/rewrite_values.h"
#include "record/types.h"
#include "tailrace/codec/json_encoder.h"
#include "tailrace/codec/text.h"

namespace tailrace {
namespace {

class KeyEncoder final : public Encoder {
 public:
  KeyEncoder(std::shared_ptr<Encoder> inner, bool as_text)
      : inner_(std::move(inner)), as_text_(as_text) {}

  arrow::Status Check(const arrow::Schema& schema) const override { return inner_->Check(schema); }

  arrow::Result<Encoded> Encode(const Outgoing& outgoing) const override {
    ARROW_ASSIGN_OR_RAISE(Encoded encoded, inner_->Encode(outgoing));
    const auto row = PlainType(arrow::struct_(outgoing.rows->schema()->fields()));
    const arrow::DataType& type = as_text_ ? *row->field(0)->type() : *row;
    const bool is_fraction = arrow::is_floating(type.id()) || arrow::is_decimal(type.id());
    if (as_text_ && !is_fraction && !IsJson(type)) return encoded;
    JsonRewriter rewriter;
    return RewriteValues(encoded,
                         [&](std::string_view text, ByteBuffer& out) -> const std::string* {
                           if (is_fraction && (text == "NaN" || text.ends_with("Infinity"))) {
                             out.Append(text);
                             return nullptr;
                           }
                           return rewriter.Canonical(text, &type, out);
                         });
  }

 private:
  std::shared_ptr<Encoder> inner_;
  bool as_text_;
};

}  // namespace

std::shared_ptr<Encoder> MakeJsonKeyEncoder() {
  return std::make_shared<KeyEncoder>(MakeJsonEncoder(), /*as_text=*/false);
}

std::shared_ptr<Encoder> MakeTextKeyEncoder() {
  return std::make_shared<KeyEncoder>(MakeTextEncoder(), /*as_text=*/true);
}

arrow::Result<std::string> CanonicalJson(std::string_view json) {
  BytesBuilder text;
  text.Append(json);
  const auto column = text.Finish()->data();
  column->type = arrow::extension::json();
  ARROW_RETURN_NOT_OK(ToJsonText(*arrow::MakeArray(column)));  // Which validates it.
  ByteBuffer out;
  JsonRewriter rewriter;
  if (const std::string* why = rewriter.Canonical(json, nullptr, out)) {
    return arrow::Status::Invalid(*why);
  }
  return std::string(out.as<char>(), out.size());
}

}  // namespace tailrace
