#include "base/paths.h"

#include <algorithm>
#include <deque>
#include <filesystem>
#include <optional>

namespace tailrace {
namespace {

/// `weakly_canonical` would not do: it takes a dangling link for a file that is yet to be made.
std::optional<std::filesystem::path> FollowLinks(const std::string& text) {
  constexpr int kMaxLinks = 40;
  std::error_code error;
  const std::filesystem::path path = std::filesystem::absolute(text, error);
  if (error || text.contains('\0')) return std::nullopt;
  std::deque<std::filesystem::path> steps(path.begin(), path.end());
  std::filesystem::path reached;
  for (int links = 0; !steps.empty();) {
    const std::filesystem::path step = std::move(steps.front());
    steps.pop_front();
    if (step.empty() || step == ".") continue;
    reached = step == ".." ? reached.parent_path() : reached / step;
    if (!std::filesystem::is_symlink(reached, error)) continue;
    const std::filesystem::path target = std::filesystem::read_symlink(reached, error);
    if (error || ++links > kMaxLinks) return std::nullopt;
    steps.insert(steps.begin(), target.begin(), target.end());
    reached = reached.parent_path();
  }
  return reached;
}

}  // namespace

bool IsWithin(const std::string& path, const std::vector<std::string>& folders) {
  const auto real = FollowLinks(path);
  return real && std::ranges::any_of(folders, [&](const std::string& folder) {
           const auto root = FollowLinks(folder);
           return root && std::ranges::mismatch(*root, *real).in1 == root->end();
         });
}

}  // namespace tailrace
