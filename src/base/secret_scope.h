#pragma once

#include <string>
#include <vector>

namespace tailrace {

/// While it lives, the secrets that its thread registers are hidden only on that thread, and are
/// then forgotten. For text that is looked at and thrown away. One at a time.
class SecretScope {
 public:
  SecretScope();
  ~SecretScope();
  SecretScope(const SecretScope&) = delete;
  SecretScope& operator=(const SecretScope&) = delete;

 private:
  std::vector<std::string> secrets_;
};

}  // namespace tailrace
