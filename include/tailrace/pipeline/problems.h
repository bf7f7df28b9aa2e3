#pragma once

#include <map>
#include <string>
#include <vector>

#include <arrow/status.h>

namespace tailrace {

/// Names a setting or a section: {"source", "orders", "format"}.
using KeyPath = std::vector<std::string>;

/// Collects a pipeline's faults, so that all are reported at once, each with its line.
class Problems {
 public:
  struct Problem {
    KeyPath key;
    int line = 0;  ///< 0 if there is none.
    std::string message;
  };

  /// `file` is empty for a pipeline that came from no file.
  explicit Problems(std::string file = "") : file_(std::move(file)) {}

  /// For settings that a program gave as keywords: without a line, messages still name the key.
  void set_from_keywords() { from_keywords_ = true; }
  bool from_keywords() const { return from_keywords_; }

  /// Records where `key` was written. A key with no line takes that of its section.
  void SetLine(KeyPath key, int line);
  bool HasLine(const KeyPath& key) const { return lines_.contains(key); }

  /// Only a key's first fault is kept, as later ones tend to follow from it.
  void Add(const KeyPath& key, std::string message);
  /// Adds `status` unless it is a success, which it returns.
  bool Check(const KeyPath& key, const arrow::Status& status);
  /// Always kept.
  void AddAtLine(const KeyPath& key, int line, std::string message);

  /// Whether `key`, or anything under it, is at fault.
  bool Concern(const KeyPath& key) const;

  bool empty() const { return problems_.empty(); }
  const std::string& file() const { return file_; }
  /// In the order of their lines.
  const std::vector<Problem>& all() const { return problems_; }

  /// Success, or a configuration fault in which each problem starts a line.
  arrow::Status ToStatus() const;

 private:
  std::string file_;
  bool from_keywords_ = false;
  std::map<KeyPath, int> lines_;
  std::vector<Problem> problems_;
};

}  // namespace tailrace
