#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/cluster/folder.h"
#include "daemon/cluster/sealing.h"
#include "daemon/core/registry.h"

namespace symm::daemon {

// One name of one job: the folder in which its nodes meet, and what passes between that and the
// registry. It does no input or output of its own. Each node has up to three kinds of key there:
//
//   NODE/join         its ranks that wait to join
//   NODE/charter-TAG  a new group's roster, and its secret sealed for each node in it
//   NODE/group-TAG    its share of that group
//
// A node is in a group for as long as it has the first or the last.
class Topic {
 public:
  // Ranks of a node that arrive within this of each other cost one write, or none if they are all.
  static constexpr absl::Duration kGathering = absl::Milliseconds(30);

  // What is known of the nodes' leases.
  struct Bearings {
    std::function<bool(const std::string& node)> is_up;
    absl::Duration lease;
    absl::Time in_touch_since;  // With no gap that another node's lease could have ended in.
    absl::Time granted_at;      // When this node last needed a new lease.
  };

  Topic(Registry& registry, const std::string& root, std::string node, QualifiedName name);

  // Takes the registry's latest word.
  void Update(Outlook::Matter matter, absl::Time now);
  // Tells the registry what is new in the folder. Returns whether there was any such thing.
  bool Hear(const Folder& folder, const Bearings& bearings, absl::Time now);
  // Adds the keys that this node should have there.
  void Want(std::vector<Writing>& wanted);

  const std::string& prefix() const { return prefix_; }
  bool needs_folder() const { return posted_.attempt() != 0 || refusal_ || !groups_.empty(); }
  bool idle() const { return !needs_folder() && !join_.has_value(); }
  // When to call Update, and Hear, even if nothing has changed.
  absl::Time due() const { return due_; }
  absl::Time hearing_due() const { return verdict_due_; }
  const std::map<std::string, std::string>& unreadable() const { return unreadable_; }

 private:
  template <typename Message>
  struct Parsed {
    Message message;
    int64_t revision;
  };
  struct Membership {
    Outlook::Membership state;
    std::string key;
    std::map<std::string, int64_t> heard;  // The revision of each node's share.
    absl::Time founded = absl::InfinitePast();
    absl::Time vouched_at = absl::InfinitePast();  // When the others last all counted this node in.
    std::map<std::string, absl::Time> missing;     // Since when a node is up, and has no share.
  };
  // A charter of this node's.
  struct Draft {
    // Adds those that it lacks.
    void Invite(const KeyPair& pair, const std::string& tag,
                const std::set<std::string>& public_keys);

    v1::Charter charter;
    std::string secret;
    uint64_t attempt = 0;  // That it would found; 0 if the group exists.
    std::string roster = {};
    std::map<std::string, int64_t> conditions = {};
  };

  // ---- topic.cc ----

  std::string KeyOf(const std::string& secret) const;
  std::string TagOf(const std::string& secret) const;
  bool Unseal(const std::string& key, const std::string& name, const Folder::Entry& entry,
              google::protobuf::Message& message);
  void Read(const Folder& folder);
  bool HearShares(const std::string& tag, Membership& group, const Folder& folder, absl::Time now);
  // Empty while it is too early to say.
  std::optional<NodeFate> FateOf(const std::string& node, Membership& group,
                                 const Bearings& bearings, absl::Time now);
  bool NoticeAbsences(const std::string& tag, Membership& group, const Folder& folder,
                      const Bearings& bearings, absl::Time now);

  // ---- topic_joins.cc ----

  void UpdateJoin(Outlook::Matter& matter, absl::Time now);
  // That node's application, if it is for seats that `roster` has.
  const v1::Application* ApplicationFor(const v1::Charter& roster, const std::string& node) const;
  bool AdoptCharter(absl::Time now);
  bool HearRefusals(const Bearings& bearings, absl::Time now);
  bool HearApplications(absl::Time now);
  void ReviseDrafts();

  Registry& registry_;
  const std::string node_;
  const QualifiedName name_;
  const std::string key_;
  const std::string prefix_;
  const KeyPair pair_;
  absl::Time due_ = absl::InfiniteFuture();
  absl::Time verdict_due_ = absl::InfiniteFuture();  // On a node that has no share.

  std::optional<Outlook::Join> join_;
  v1::Application posted_;
  uint64_t edition_ = 0;     // Counts its changes.
  std::string posted_text_;  // With the key and the refusal. Empty once any of them has changed.
  std::optional<v1::Application::Refusal> refusal_;
  absl::Time refusal_ends_;
  std::map<std::string, uint64_t> met_;  // The other nodes' attempts that the posted one has met.
  std::set<uint64_t> spent_;             // Those known to have failed.
  std::string last_told_;                // Sums up what HearOfJoin was last given.
  std::map<std::string, Membership> groups_;  // By tag, as are the drafts.
  std::map<std::string, Draft> drafts_;

  std::map<std::string, int64_t> read_;                          // Revisions, by name.
  std::map<std::string, Parsed<v1::Application>> applications_;  // By node, but for this one.
  std::map<std::string, v1::Charter> charters_;                  // By name, as are the rest.
  std::map<std::string, uint64_t> declined_;  // The edition that each could not be adopted for.
  std::map<std::string, std::string> unreadable_;
};

}  // namespace symm::daemon
