#include "daemon/cluster/etcd/key_writer.h"

#include <set>

#include "daemon/cluster/topics/sealing.h"

namespace symm::daemon {
namespace {

// By default etcd takes 128 operations and 1.5 MiB.
constexpr int kMostOperations = 100;
constexpr size_t kEnoughBytes = 256 << 10;

}  // namespace

absl::Status KeyWriter::Write(Etcd& etcd, int64_t lease, const Mirror& mirror,
                              const std::vector<DesiredKey>& desired) {
  pb::TxnRequest request;
  std::set<std::string> keys;
  for (const DesiredKey& wanted : desired) {
    keys.insert(wanted.folder + wanted.name);
    if (!wanted.conditions.empty() || IsCurrent(wanted, lease, mirror)) continue;
    Add(wanted, lease, request);
    SYMM_RETURN_IF_ERROR(Commit(etcd, request, /*whole=*/false));
  }
  std::vector<std::string> unwanted;
  for (const auto& [key, written] : written_) {
    if (!keys.contains(key)) unwanted.push_back(key);
  }
  for (const std::string& key : unwanted) {
    AddErase(request, key);
    SYMM_RETURN_IF_ERROR(Commit(etcd, request, /*whole=*/false));
  }
  SYMM_RETURN_IF_ERROR(Commit(etcd, request, /*whole=*/true));

  for (const DesiredKey& wanted : desired) {
    if (wanted.conditions.empty() || IsCurrent(wanted, lease, mirror)) continue;
    for (const auto& [key, revision] : wanted.conditions) AddCondition(request, key, revision);
    Add(wanted, lease, request);
    SYMM_RETURN_IF_ERROR(Commit(etcd, request, /*whole=*/true));
  }
  return absl::OkStatus();
}

absl::Status KeyWriter::Sweep(Etcd& etcd, int64_t lease, const std::string& spared) {
  SYMM_ASSIGN_OR_RETURN(const pb::LeaseKeysResponse held, etcd.KeysOf(lease));
  pb::TxnRequest request;
  for (const std::string& key : held.keys()) {
    if (key == spared || written_.contains(key)) continue;
    AddErase(request, key);
    SYMM_RETURN_IF_ERROR(Commit(etcd, request, /*whole=*/false));
  }
  return Commit(etcd, request, /*whole=*/true);
}

bool KeyWriter::IsCurrent(const DesiredKey& wanted, int64_t lease, const Mirror& mirror) const {
  const auto found = written_.find(wanted.folder + wanted.name);
  if (found == written_.end()) return false;
  const Written& written = found->second;
  if (written.revision == 0 || written.lease != lease || written.plain != wanted.plain)
    return false;
  // Something else may have written over it since.
  const Folder* folder = mirror.Find(wanted.folder);
  if (folder == nullptr || folder->revision < written.revision) return true;
  const auto entry = folder->entries.find(wanted.name);
  return entry != folder->entries.end() && entry->second.value == written.value;
}

void KeyWriter::Add(const DesiredKey& wanted, int64_t lease, pb::TxnRequest& request) {
  const std::string key = wanted.folder + wanted.name;
  const std::string value = Wrap(Seal(wanted.key, wanted.name, wanted.plain));
  written_[key] = {wanted.plain, value, lease};
  AddPut(request, key, value, lease);
}

absl::Status KeyWriter::Commit(Etcd& etcd, pb::TxnRequest& request, bool whole) {
  const bool full =
      request.success_size() >= kMostOperations || request.ByteSizeLong() >= kEnoughBytes;
  if (request.success().empty() || !(whole || full)) return absl::OkStatus();
  const pb::TxnRequest sent = std::exchange(request, {});
  SYMM_ASSIGN_OR_RETURN(const pb::TxnResponse response, etcd.Commit(sent));
  if (!response.succeeded()) return absl::OkStatus();
  for (const pb::TxnRequest::Operation& operation : sent.success()) {
    if (operation.has_put())
      written_.at(operation.put().key()).revision = response.header().revision();
    if (operation.has_erase()) written_.erase(operation.erase().key());
  }
  return absl::OkStatus();
}

}  // namespace symm::daemon
