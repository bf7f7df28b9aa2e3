#include "orders.h"

#include <memory>

#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include "tailrace/codec/json_decoder.h"
#include "tailrace/codec/json_encoder.h"
#include "tailrace/ops/columns.h"
#include "tailrace/ops/filter.h"

using namespace tailrace;

namespace {

class CheckQuantities : public Processor {
 public:
  arrow::Status Process(const std::shared_ptr<arrow::RecordBatch>& batch,
                        arrow::RecordBatchVector& forward) override {
    const auto column = std::static_pointer_cast<arrow::Int64Array>(batch->GetColumnByName("qty"));
    for (const auto qty : *column) {
      if (qty.value_or(0) < 1) return arrow::Status::Invalid("an order needs a quantity");
    }
    forward.push_back(batch);
    return arrow::Status::OK();
  }
};

}  // namespace

arrow::Result<Topology> LargeOrders(const std::string& input, const std::string& output) {
  const arrow::FieldVector columns = {arrow::field("id", arrow::int64()),
                                      arrow::field("qty", arrow::int64()),
                                      arrow::field("price", arrow::float64())};
  ARROW_ASSIGN_OR_RAISE(const auto decoder, MakeJsonDecoder({.columns = columns}));
  const auto check = MakeOperator([](int32_t) { return std::make_unique<CheckQuantities>(); });

  Topology topology;
  Node node = topology.AddSource("orders", {.topics = {input}, .decoder = decoder});
  node = topology.AddOperator("checked", check, node);
  node = topology.AddOperator("totals", Select({"id", {"total", "qty * price"}}), node);
  node = topology.AddOperator("large", Filter("total >= 100"), node);
  topology.AddSink("output", TopicSink{.topic = output, .encoder = MakeJsonEncoder()}, node);
  ARROW_RETURN_NOT_OK(topology.Validate());
  return topology;
}
