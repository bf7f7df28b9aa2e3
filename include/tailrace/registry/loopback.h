#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>

namespace tailrace {

/// A schema registry for tests, in memory, on a free port of 127.0.0.1. Thread-safe.
///
/// It registers, looks up, and serves schemas by id, GUID and version. It numbers distinct schemas
/// from 1, in one sequence for all contexts, and checks neither syntax nor compatibility.
class LoopbackRegistry {
 public:
  static arrow::Result<std::unique_ptr<LoopbackRegistry>> Start();
  ~LoopbackRegistry();

  std::string url() const;

  /// Each request so far, such as "GET /schemas/ids/1".
  std::vector<std::string> requests() const;

  /// Answers every request with this HTTP status from now on. 0 ends that.
  void FailWith(int status);

 private:
  class Server;

  explicit LoopbackRegistry(std::unique_ptr<Server> server);

  std::unique_ptr<Server> server_;
};

}  // namespace tailrace
