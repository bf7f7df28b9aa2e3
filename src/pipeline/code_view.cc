#include "pipeline/code_view.h"

#include <algorithm>
#include <set>

#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/device.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "codec/conform.h"
#include "record/bytes_builder.h"
#include "record/types.h"
#include "tailrace/base/status.h"
#include "tailrace/record/metadata.h"

namespace tailrace {
namespace {

/// Whether `column` is the very memory of `given`, which has been validated already.
bool IsSameMemory(const arrow::ArrayData& column, const arrow::ArrayData& given) {
  const auto address = [](const auto& buffer) { return buffer ? buffer->data() : nullptr; };
  const auto same_child = [](const auto& left, const auto& right) {
    return IsSameMemory(*left, *right);
  };
  // An exporter may leave out the validity of a column without nulls.
  const auto data = [](const arrow::ArrayData& array) {
    return std::span(array.buffers).subspan(array.GetNullCount() == 0 && !array.buffers.empty());
  };
  return column.length == given.length && column.offset == given.offset && !column.dictionary &&
         column.type->Equals(*given.type) &&
         std::ranges::equal(data(column), data(given), {}, address, address) &&
         std::ranges::equal(column.child_data, given.child_data, same_child);
}

/// Calls a view's code, and makes what it returns fit for the nodes that follow.
class CodeCaller {
 public:
  static arrow::Result<CodeCaller> Make(std::shared_ptr<const CodeView> code, bool keeps_time) {
    CodeCaller caller;
    std::set<std::string> names;
    for (const std::string& declaration : code->spec.columns) {
      ARROW_ASSIGN_OR_RAISE(const auto field, ParseColumn(declaration));
      if (IsMetadataColumn(field->name()) || !names.insert(Lower(field->name())).second) {
        return ConfigFault(fmt::format("`columns` has {} twice, or as a metadata column. Remove it",
                                       Quoted(field->name())));
      }
      caller.declared_.push_back(field);
    }
    for (const std::string& name : code->spec.unchanged) {
      if (std::ranges::contains(caller.declared_, name, &arrow::Field::name)) continue;
      return ConfigFault(Quoted(name) + " is `unchanged`, so `columns` must declare it");
    }
    caller.code_ = std::move(code);
    caller.keeps_time_ = keeps_time;
    return caller;
  }

  const CodeView& code() const { return *code_; }

  /// Null if the columns are not declared.
  std::shared_ptr<arrow::Schema> OutputOf(const arrow::Schema& input) const {
    if (declared_.empty()) return nullptr;
    arrow::FieldVector fields = declared_;
    fields.append_range(MetadataFields());
    for (const auto& field : HiddenFields()) {
      if (MustKeep(*field, input)) fields.push_back(field);
    }
    return arrow::schema(std::move(fields));
  }

  arrow::Result<arrow::RecordBatchVector> Call(
      const CodeView::Step& step, const std::shared_ptr<arrow::RecordBatch>& input) const {
    // Held until the results are copied, as the code may write to their memory in its next call.
    std::unique_lock turn(*code_->turn, std::defer_lock);
    if (!code_->spec.concurrent) turn.lock();
    ARROW_ASSIGN_OR_RAISE(arrow::RecordBatchVector results, step(input));
    std::erase_if(results, [](const auto& result) { return result->num_rows() == 0; });
    for (auto& result : results) {
      ARROW_ASSIGN_OR_RAISE(result, Fit(*result, *input));
    }
    return results;
  }

 private:
  bool MustKeep(const arrow::Field& hidden, const arrow::Schema& input) const {
    return input.GetFieldIndex(hidden.name()) >= 0 &&
           (hidden.name() == kChangeColumn || (keeps_time_ && !declared_.empty()));
  }

  arrow::Result<arrow::FieldVector> PayloadOf(const arrow::Schema& result) const {
    arrow::FieldVector fields;
    std::set<std::string> names;
    for (const auto& field : result.fields()) {
      if (!names.insert(Lower(field->name())).second) {
        return ConfigFault("it returned two columns named " + Quoted(field->name()));
      }
      if (!IsMetadataColumn(field->name())) fields.push_back(field);
    }
    if (fields.empty()) return ConfigFault("it returned rows with no columns. Return at least one");
    if (declared_.empty()) return fields;
    const auto is_returned = [&](const auto& field) {
      return result.GetFieldIndex(field->name()) >= 0;
    };
    if (fields.size() == declared_.size() && std::ranges::all_of(declared_, is_returned)) {
      return declared_;
    }
    return ConfigFault(fmt::format("it returned the columns ({}), and `columns` expects ({})",
                                   fmt::join(arrow::Schema(fields).field_names(), ", "),
                                   fmt::join(arrow::Schema(declared_).field_names(), ", ")));
  }

  arrow::Result<std::shared_ptr<arrow::RecordBatch>> Fit(const arrow::RecordBatch& result,
                                                         const arrow::RecordBatch& input) const {
    ARROW_ASSIGN_OR_RAISE(arrow::FieldVector fields, PayloadOf(*result.schema()));
    const size_t inferred = declared_.empty() ? fields.size() : 0;
    fields.append_range(MetadataFields());
    for (const auto& field : HiddenFields()) {
      const bool is_returned = result.schema()->GetFieldIndex(field->name()) >= 0;
      const bool is_needed = MustKeep(*field, *input.schema());
      if (is_needed && !is_returned) {
        return ConfigFault(fmt::format(
            "it dropped the column {}, which the steps after it need. Return the columns whose "
            "names start with two underscores along with your own",
            field->name()));
      }
      if (is_needed || (is_returned && declared_.empty())) fields.push_back(field);
    }
    arrow::ArrayDataVector columns;
    for (auto& field : fields) {
      ARROW_ASSIGN_OR_RAISE(auto column,
                            FitColumn(field, columns.size() < inferred, result, input));
      columns.push_back(std::move(column));
    }
    return arrow::RecordBatch::Make(arrow::schema(std::move(fields)), result.num_rows(),
                                    std::move(columns));
  }

  /// Gives an `inferred` field the type that its values are kept in.
  arrow::Result<std::shared_ptr<arrow::ArrayData>> FitColumn(
      std::shared_ptr<arrow::Field>& field, bool inferred, const arrow::RecordBatch& result,
      const arrow::RecordBatch& input) const {
    const int index = result.schema()->GetFieldIndex(field->name());
    if (index < 0) {
      ARROW_ASSIGN_OR_RAISE(const auto nulls,
                            arrow::MakeArrayOfNull(field->type(), result.num_rows()));
      return nulls->data();
    }
    std::shared_ptr<arrow::ArrayData> column = result.column_data(index);
    const int given = input.schema()->GetFieldIndex(field->name());
    const bool is_ours = given >= 0 && IsSameMemory(*column, *input.column_data(given));
    if (is_ours) {
      column = input.column_data(given);
    } else if (const arrow::Status valid = result.column(index)->ValidateFull(); !valid.ok()) {
      return ConfigFault(fmt::format("the column {} that it returned is not valid: {}",
                                     Quoted(field->name()), valid.message()));
    } else if (inferred) {
      field = field->WithType(PlainType(field->type()));
    }
    const auto misfit = [&](std::string_view what, bool of_values) {
      std::string message = fmt::format("it returned {} in the column {}, where {}{} is expected",
                                        what, Quoted(field->name()), SqlTypeName(*field->type()),
                                        field->nullable() ? "" : " not null");
      return of_values && code_->spec.blames_rows() ? arrow::Status::Invalid(message)
                                                    : ConfigFault(std::move(message));
    };
    if (!column->type->Equals(*field->type())) {
      const auto values = arrow::MakeArray(column);
      const auto fitted = Conform(values, field->type());
      if (!fitted.ok()) {
        const bool of_values = Conform(values->Slice(0, 0), field->type()).ok();
        return misfit(SqlTypeName(*PlainType(values->type())) +
                          (of_values ? " values that would change" : ""),
                      of_values);
      }
      column = (*fitted)->data();
    }
    if (!field->nullable() && column->GetNullCount() > 0) return misfit("null", true);
    if (is_ours) return column;
    return column->CopyTo(arrow::default_cpu_memory_manager());
  }

  std::shared_ptr<const CodeView> code_;
  arrow::FieldVector declared_;
  bool keeps_time_ = false;
};

class CodeProcessor final : public Processor {
 public:
  explicit CodeProcessor(CodeCaller caller) : caller_(std::move(caller)) {}

  arrow::Status Process(const std::shared_ptr<arrow::RecordBatch>& batch,
                        arrow::RecordBatchVector& forward) override {
    if (batch->num_rows() == 0) return arrow::Status::OK();
    ARROW_ASSIGN_OR_RAISE(const auto results, caller_.Call(caller_.code().map, batch));
    forward.append_range(results);
    return arrow::Status::OK();
  }

 private:
  CodeCaller caller_;
};

class CodeOperator final : public Operator {
 public:
  explicit CodeOperator(CodeCaller caller) : caller_(std::move(caller)) {}

  arrow::Result<std::unique_ptr<Processor>> Instantiate(int32_t /*partition*/) const override {
    return std::make_unique<CodeProcessor>(caller_);
  }

  arrow::Result<std::shared_ptr<arrow::Schema>> OutputSchema(
      const std::shared_ptr<arrow::Schema>& input) const override {
    return input ? caller_.OutputOf(*input) : nullptr;
  }

  std::string CopiedFrom(const std::shared_ptr<arrow::Schema>& /*input*/,
                         const std::string& column) const override {
    return std::ranges::contains(caller_.code().spec.unchanged, column) ? column : "";
  }

 private:
  CodeCaller caller_;
};

class SnapshotProcessor final : public StatefulProcessor {
 public:
  SnapshotProcessor(CodeCaller caller, CodeView::Instance instance)
      : caller_(std::move(caller)), instance_(std::move(instance)) {}

  arrow::Status Process(int /*input*/, const std::shared_ptr<arrow::RecordBatch>& rows,
                        Emitter& out) override {
    ARROW_ASSIGN_OR_RAISE(const auto results, caller_.Call(instance_.process, rows));
    for (const auto& result : results) ARROW_RETURN_NOT_OK(out.Emit(result));
    return arrow::Status::OK();
  }

  arrow::Status Checkpoint(bool /*full*/, const Save& save) override {
    constexpr size_t kPieceBytes = 2 << 20;
    ARROW_ASSIGN_OR_RAISE(const std::string snapshot, instance_.snapshot());
    bytes_ = std::ssize(snapshot);
    const auto schema = arrow::schema({{"snapshot", arrow::binary()}});
    for (size_t start = 0; start == 0 || start < snapshot.size(); start += kPieceBytes) {
      BytesBuilder piece;
      piece.Append(std::string_view(snapshot).substr(start, kPieceBytes));
      ARROW_RETURN_NOT_OK(save(0, *arrow::RecordBatch::Make(schema, 1, {piece.Finish()})));
    }
    return arrow::Status::OK();
  }

  arrow::Status Restore(int32_t /*part*/,
                        const std::shared_ptr<arrow::RecordBatch>& batch) override {
    if (!pieces_) pieces_.emplace();
    *pieces_ += arrow::BinaryArray(batch->column_data(0)).GetView(0);
    return arrow::Status::OK();
  }

  arrow::Status Restored(int64_t /*watermark_us*/) override {
    if (!pieces_) return arrow::Status::OK();
    bytes_ = std::ssize(*pieces_);
    return instance_.restore(*std::exchange(pieces_, std::nullopt));
  }

  int64_t state_bytes() const override { return bytes_; }

 private:
  CodeCaller caller_;
  CodeView::Instance instance_;
  std::optional<std::string> pieces_;
  int64_t bytes_ = 0;
};

StatefulPlan PlanSnapshots(const CodeCaller& caller) {
  const CodeSpec& spec = caller.code().spec;
  StatefulPlan plan{.inputs = {{}},
                    .output = caller.OutputOf(arrow::Schema({})),
                    .fingerprint = "snapshots\n" + spec.version,
                    .blames_rows = spec.blames_rows()};
  if (!spec.reads.empty()) plan.inputs[0].columns = spec.reads;
  if (!spec.partition_by.empty()) plan.inputs[0].partition_by = spec.partition_by;
  plan.instantiate = [caller](int32_t) -> arrow::Result<std::unique_ptr<StatefulProcessor>> {
    ARROW_ASSIGN_OR_RAISE(auto instance, caller.code().instantiate());
    return std::make_unique<SnapshotProcessor>(caller, std::move(instance));
  };
  return plan;
}

}  // namespace

arrow::Result<Node> AddCodeView(Topology& topology, const std::string& name,
                                const std::shared_ptr<const CodeView>& code, Node parent,
                                CodePlace place) {
  ARROW_ASSIGN_OR_RAISE(const CodeCaller caller, CodeCaller::Make(code, place.feeds_views));
  if (!code->map && code->spec.columns.empty()) {
    return ConfigFault("an operator with state must declare its results. Give `columns`");
  }
  ARROW_ASSIGN_OR_RAISE(const auto input, topology.SchemaOf(parent));
  const Node node = code->map || (!input && place.awaits_sample)
                        ? topology.AddOperator(name, std::make_shared<CodeOperator>(caller), parent)
                        : topology.AddStateful(
                              name, [&](const auto&) { return PlanSnapshots(caller); }, {parent});
  if (code->spec.blames_rows()) topology.SetPolicy(node, *code->spec.on_bad_record);
  return node;
}

}  // namespace tailrace
