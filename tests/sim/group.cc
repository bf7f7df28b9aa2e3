#include "sim/group.h"

#include <algorithm>
#include <ranges>

namespace tailrace::sim {
namespace {

std::vector<TopicPartition> Without(const std::set<TopicPartition>& all,
                                    const std::set<TopicPartition>& some) {
  std::vector<TopicPartition> rest;
  std::ranges::set_difference(all, some, std::back_inserter(rest));
  return rest;
}

}  // namespace

void Group::Add(const std::shared_ptr<Member>& member) {
  members_.push_back(member);
  Beat(member);
}

void Group::Beat(const std::shared_ptr<Member>& member) {
  Step(*member);
  if (member->id != 0 && world_.SteadyMs() - member->heard_at_ms > member->session_ms) {
    world_.Note("session timeout");
    Remove(*member);
  }
  if (member->closed && member->id == 0) {
    std::erase(members_, member);
    return;
  }
  if (!rebalancing_ && Subscribed() != shared_) rebalancing_ = true;
  world_.After(member->heartbeat_ms, [this, member] { Beat(member); });
}

void Group::Step(Member& member) {
  if (!world_.CanReach(*member.process, Service::kKafka)) return;
  member.heard_at_ms = world_.SteadyMs();
  if (member.id == 0 && member.generation >= 0) {
    member.generation = -1;
    member.has_lost = true;
  }
  if (member.closed) return Remove(member);
  if (!member.unanswered.empty()) return;
  const bool must_join = member.id == 0 || member.wants_to_join || (rebalancing_ && !member.joined);
  if (!member.owned.empty() &&
      (member.has_lost || member.topics.empty() || (must_join && member.eager))) {
    member.unanswered.push_back(
        {member.has_lost ? Rebalance::Kind::kLost : Rebalance::Kind::kRevoked,
         Without(member.owned, {})});
    return;
  }
  member.has_lost = false;
  if (member.topics.empty()) {
    member.generation = -1;
    return Remove(member);
  }
  if (must_join) Join(member);
  if (!rebalancing_ && member.generation != generation_) Sync(member);
}

void Group::Remove(Member& member) {
  if (std::exchange(member.id, 0) == 0) return;
  member.joined = false;
  rebalancing_ = true;
  FinishRebalance();
}

void Group::Join(Member& member) {
  if (member.id == 0) member.id = ++last_id_;
  member.wants_to_join = false;
  member.joined = rebalancing_ = true;
  FinishRebalance();
}

void Group::Sync(Member& member) {
  member.generation = generation_;
  if (auto revoked = Without(member.owned, member.target); !revoked.empty()) {
    member.unanswered.push_back({Rebalance::Kind::kRevoked, std::move(revoked)});
    member.wants_to_join = true;
  }
  member.unanswered.push_back({Rebalance::Kind::kAssigned, Without(member.target, member.owned)});
}

void Group::FinishRebalance() {
  std::vector<Member*> present;
  for (const auto& member : members_) {
    if (member->id != 0) present.push_back(member.get());
  }
  if (!std::ranges::all_of(present, &Member::joined)) return;
  world_.Note("rebalance");
  rebalancing_ = false;
  ++generation_;
  shared_ = Subscribed();
  // Real assignors sort by member id, which is random.
  std::ranges::sort(present, {}, [](const Member* member) { return member->id * 7919 % 101; });
  for (Member* member : present) {
    member->joined = false;
    member->target.clear();
  }
  for (const TopicPartition& partition : shared_) {
    std::vector<Member*> readers = present;
    std::erase_if(readers, [&](const Member* member) {
      return !std::ranges::contains(member->topics, partition.topic);
    });
    Member* chosen = readers[partition.partition % readers.size()];
    // Its owner gives it up first, and then asks for another rebalance.
    const auto keeps = [&](const Member* other) {
      return other != chosen && other->owned.contains(partition);
    };
    if (std::ranges::none_of(present, keeps)) chosen->target.insert(partition);
  }
}

std::set<TopicPartition> Group::Subscribed() const {
  std::set<TopicPartition> partitions;
  for (const auto& member : members_) {
    if (member->id == 0) continue;
    for (const std::string& topic : member->topics) {
      for (int32_t number = 0; number < count_partitions_(topic); ++number) {
        partitions.emplace(topic, number);
      }
    }
  }
  return partitions;
}

int64_t Group::size() const {
  return std::ranges::count_if(members_, [](const auto& member) { return member->id != 0; });
}

bool Group::Vouches(int64_t member_id, int64_t generation) const {
  if (member_id == 0 && generation < 0) return true;
  return member_id != 0 && generation == generation_ &&
         std::ranges::contains(members_, member_id, &Member::id);
}

void Group::Hold(const GroupOffsets& offsets) { unstable_.insert_range(std::views::keys(offsets)); }

void Group::Settle(const GroupOffsets& offsets, bool committed) {
  for (const auto& [partition, offset] : offsets) {
    unstable_.erase(unstable_.find(partition));
    if (committed) offsets_[partition] = offset;
  }
}

bool Group::IsUnstable(const std::vector<TopicPartition>& partitions) const {
  return std::ranges::any_of(unstable_, [&](const TopicPartition& held) {
    return partitions.empty() ? offsets_.contains(held) : std::ranges::contains(partitions, held);
  });
}

}  // namespace tailrace::sim
