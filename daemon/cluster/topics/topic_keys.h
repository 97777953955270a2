#pragma once

#include <map>
#include <string>

#include "daemon/cluster/folder.h"
#include "daemon/core/identity.h"
#include "symm/v1/cluster.pb.h"

namespace symm::daemon {

// Names and unseals the keys of one topic's folder, and keeps what it has read there. Each node has
// up to three kinds:
//
//   NODE/join         its ranks that wait to join
//   NODE/charter-TAG  a new group's roster, and its secret sealed for each node in it
//   NODE/group-TAG    its state in that group
//
// A node is in a group for as long as it has the first or the last.
class TopicKeys {
 public:
  template <typename Message>
  struct Parsed {
    Message message;
    int64_t revision;
  };

  TopicKeys(const std::string& root, std::string node, QualifiedName name);

  // What a group's states are sealed under, and the TAG of its keys.
  std::string KeyOf(const std::string& secret) const;
  std::string TagOf(const std::string& secret) const;

  // Parses the join states and rosters that have changed.
  void Read(const Folder& folder);
  bool Unseal(const std::string& key, const std::string& name, const Folder::Entry& entry,
              google::protobuf::Message& message);
  // That node's join state, if it is for ranks that `roster` has.
  const v1::JoinState* JoinFor(const v1::Roster& roster, const std::string& node) const;

  const std::string& node() const { return node_; }
  const QualifiedName& name() const { return name_; }
  const std::string& key() const { return key_; }  // For join states and rosters.
  const std::string& prefix() const { return prefix_; }
  // By node, but for this one.
  const std::map<std::string, Parsed<v1::JoinState>>& joins() const { return joins_; }
  // These two are by the key's name.
  const std::map<std::string, Parsed<v1::Roster>>& rosters() const { return rosters_; }
  const std::map<std::string, std::string>& unreadable() const { return unreadable_; }

 private:
  const std::string node_;
  const QualifiedName name_;
  const std::string key_;
  const std::string prefix_;
  std::map<std::string, int64_t> read_;  // Revisions, by name.
  std::map<std::string, Parsed<v1::JoinState>> joins_;
  std::map<std::string, Parsed<v1::Roster>> rosters_;
  std::map<std::string, std::string> unreadable_;
};

}  // namespace symm::daemon
