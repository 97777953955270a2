#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "daemon/cluster/options.h"
#include "etcd.pb.h"

namespace symm::daemon {

namespace pb = ::etcdserverpb;

// The first key after all that start with `prefix`, which ends in a slash.
inline std::string EndOf(std::string prefix) {
  ++prefix.back();
  return prefix;
}

// A client of one of etcd's members at a time. Every call has a deadline. For one thread.
class Etcd {
 public:
  // `wake` is called on another thread, when TakeNews has some.
  Etcd(const ClusterOptions& options, std::function<void()> wake);
  Etcd(const Etcd&) = delete;
  Etcd& operator=(const Etcd&) = delete;
  ~Etcd();

  // Does nothing if it is connected. It reads the certificates each time, so they may be replaced.
  absl::Status Connect();
  // Ends the watches. The next Connect tries the next endpoint.
  void Disconnect();
  // From now on, calls take at most that long, and end when `stop` is asked for.
  void Limit(absl::Duration patience, std::stop_token stop);

  // With no `end`, that key alone.
  absl::StatusOr<pb::RangeResponse> Range(const std::string& key, const std::string& end = "");
  absl::StatusOr<pb::TxnResponse> Commit(const pb::TxnRequest& request);
  absl::StatusOr<pb::LeaseResponse> Grant(absl::Duration length);
  absl::StatusOr<pb::LeaseResponse> Renew(int64_t lease);
  absl::Status Revoke(int64_t lease);
  absl::StatusOr<pb::LeaseKeysResponse> KeysOf(int64_t lease);

  // An error in either of these means that every watch has ended.
  absl::Status Watch(const pb::WatchRequest& request);
  absl::StatusOr<std::vector<pb::WatchResponse>> TakeNews();

  const Endpoint& endpoint() const { return options_.endpoints[current_]; }
  uint64_t requests() const { return requests_; }

 private:
  struct Connection;

  template <typename Response, typename Send>
  absl::StatusOr<Response> Call(Send send);
  absl::Status Explain(const absl::Status& status) const;

  const ClusterOptions& options_;
  const std::function<void()> wake_;
  absl::Duration patience_ = absl::Seconds(1);
  std::stop_token stop_;
  size_t current_;
  std::unique_ptr<Connection> connection_;
  uint64_t requests_ = 0;
};

// For building a transaction.
void AddPut(pb::TxnRequest& request, const std::string& key, const std::string& value,
            int64_t lease);
void AddErase(pb::TxnRequest& request, const std::string& key);
void AddCondition(pb::TxnRequest& request, const std::string& key, int64_t revision);

}  // namespace symm::daemon
