#include "daemon/cluster/etcd/etcd.h"

#include <absl/time/clock.h>
#include <grpcpp/grpcpp.h>

#include <thread>

#include "daemon/cluster/etcd/certificates.h"
#include "daemon/cluster/etcd/hints.h"
#include "etcd.grpc.pb.h"
#include "platform/mutex.h"
#include "platform/text.h"

namespace symm::daemon {
namespace {

// A member that is cut off from the rest would otherwise keep calls and watches waiting.
void RequireLeader(grpc::ClientContext& context) { context.AddMetadata("hasleader", "true"); }

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()),
          Printable(status.error_message(), 400)};
}

// One stream for all watches, and the thread that reads it.
class WatchStream {
 public:
  WatchStream(const std::shared_ptr<grpc::Channel>& channel, const std::function<void()>& wake)
      : stub_(channel) {
    RequireLeader(context_);
    stream_ = stub_.Watch(&context_);
    reader_ = std::thread([this, wake] {
      for (bool open = true; open; wake()) {
        pb::WatchResponse response;
        open = stream_->Read(&response);
        const MutexLock lock(mutex_);
        if (open) news_.push_back(std::move(response));
        ended_ = !open;
      }
    });
  }
  WatchStream(const WatchStream&) = delete;
  WatchStream& operator=(const WatchStream&) = delete;
  ~WatchStream() {
    context_.TryCancel();
    if (reader_.joinable()) Finish().IgnoreError();
  }

  // If the stream has ended, the reader finds out too.
  void Write(const pb::WatchRequest& request) { stream_->Write(request); }

  absl::StatusOr<std::vector<pb::WatchResponse>> Take() {
    MutexLock lock(mutex_);
    if (!ended_) return std::exchange(news_, {});
    lock.Unlock();
    absl::Status status = Finish();
    status.Update(absl::UnavailableError("it ended the watch"));
    return status;
  }

 private:
  absl::Status Finish() {
    reader_.join();
    return FromGrpc(stream_->Finish());
  }

  pb::Watch::Stub stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<pb::WatchRequest, pb::WatchResponse>> stream_;
  Mutex mutex_;
  std::vector<pb::WatchResponse> news_ SYMM_GUARDED_BY(mutex_);
  bool ended_ SYMM_GUARDED_BY(mutex_) = false;
  std::thread reader_;
};

}  // namespace

struct Etcd::Connection {
  explicit Connection(std::shared_ptr<grpc::Channel> opened) : channel(std::move(opened)) {}

  std::shared_ptr<grpc::Channel> channel;
  pb::KV::Stub keys{channel};
  pb::Lease::Stub leases{channel};
  std::unique_ptr<WatchStream> watches;
};

// Nodes start at different members.
Etcd::Etcd(const ClusterOptions& options, std::function<void()> wake)
    : options_(options),
      wake_(std::move(wake)),
      current_(std::hash<std::string>()(options.NodeName()) % options.endpoints.size()) {}

Etcd::~Etcd() = default;

absl::Status Etcd::Connect() {
  if (connection_ != nullptr) return absl::OkStatus();
  std::shared_ptr<grpc::ChannelCredentials> credentials = grpc::InsecureChannelCredentials();
  if (options_.UsesTls(endpoint())) {
    SYMM_ASSIGN_OR_RETURN(const auto certificates, ReadCertificates(options_));
    credentials = grpc::SslCredentials(certificates);
  }
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  // This is how long an attempt to connect may take, which is all that bounds opening a stream.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,
                   static_cast<int>(absl::ToInt64Milliseconds(patience_)));
  arguments.SetMaxReceiveMessageSize(64 << 20);
  connection_ = std::make_unique<Connection>(
      grpc::CreateCustomChannel("dns:///" + endpoint().address, credentials, arguments));
  return absl::OkStatus();
}

void Etcd::Disconnect() {
  connection_.reset();
  current_ = (current_ + 1) % options_.endpoints.size();
}

void Etcd::Limit(absl::Duration patience, std::stop_token stop) {
  patience_ = patience;
  stop_ = std::move(stop);
}

absl::Status Etcd::Explain(const absl::Status& status) const {
  return Error(status.code(), "etcd at %s: %s%s", endpoint().Text(),
               absl::IsDeadlineExceeded(status) ? "no answer within " + HumanDuration(patience_)
                                                : std::string(status.message()),
               HintFor(status, options_.UsesTls(endpoint())));
}

template <typename Response, typename Send>
absl::StatusOr<Response> Etcd::Call(Send send) {
  SYMM_RETURN_IF_ERROR(Connect());
  grpc::ClientContext context;
  RequireLeader(context);
  context.set_deadline(absl::ToChronoTime(absl::Now() + patience_));
  const std::stop_callback interrupt(stop_, [&] { context.TryCancel(); });
  ++requests_;
  Response response;
  if (const grpc::Status status = send(&context, &response); !status.ok())
    return Explain(FromGrpc(status));
  return response;
}

absl::StatusOr<pb::RangeResponse> Etcd::Range(const std::string& key, const std::string& end) {
  pb::RangeRequest request;
  request.set_key(key);
  request.set_range_end(end);
  return Call<pb::RangeResponse>(
      [&](auto* context, auto* out) { return connection_->keys.Range(context, request, out); });
}

absl::StatusOr<pb::TxnResponse> Etcd::Commit(const pb::TxnRequest& request) {
  return Call<pb::TxnResponse>(
      [&](auto* context, auto* out) { return connection_->keys.Txn(context, request, out); });
}

absl::StatusOr<pb::LeaseResponse> Etcd::Grant(absl::Duration length) {
  pb::GrantRequest request;
  request.set_ttl(absl::ToInt64Seconds(absl::Ceil(length, absl::Seconds(1))));
  return Call<pb::LeaseResponse>([&](auto* context, auto* out) {
    return connection_->leases.LeaseGrant(context, request, out);
  });
}

absl::StatusOr<pb::LeaseResponse> Etcd::Renew(int64_t lease) {
  pb::LeaseRequest request;
  request.set_id(lease);
  return Call<pb::LeaseResponse>([&](auto* context, auto* out) {
    const auto stream = connection_->leases.LeaseKeepAlive(context);
    stream->WriteLast(request, {});
    const bool answered = stream->Read(out);
    const grpc::Status status = stream->Finish();
    if (answered) return grpc::Status();
    return status.ok() ? grpc::Status(grpc::UNAVAILABLE, "it did not renew the lease") : status;
  });
}

absl::Status Etcd::Revoke(int64_t lease) {
  pb::LeaseRequest request;
  request.set_id(lease);
  return Call<pb::LeaseResponse>([&](auto* context, auto* out) {
           return connection_->leases.LeaseRevoke(context, request, out);
         })
      .status();
}

absl::StatusOr<pb::LeaseKeysResponse> Etcd::KeysOf(int64_t lease) {
  pb::LeaseRequest request;
  request.set_id(lease);
  request.set_keys(true);
  return Call<pb::LeaseKeysResponse>([&](auto* context, auto* out) {
    return connection_->leases.LeaseTimeToLive(context, request, out);
  });
}

absl::Status Etcd::Watch(const pb::WatchRequest& request) {
  SYMM_RETURN_IF_ERROR(Connect());
  if (connection_->watches == nullptr)
    connection_->watches = std::make_unique<WatchStream>(connection_->channel, wake_);
  ++requests_;
  connection_->watches->Write(request);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<pb::WatchResponse>> Etcd::TakeNews() {
  if (connection_ == nullptr || connection_->watches == nullptr)
    return std::vector<pb::WatchResponse>();
  absl::StatusOr<std::vector<pb::WatchResponse>> news = connection_->watches->Take();
  if (news.ok()) return news;
  connection_->watches.reset();
  return Explain(news.status());
}

void AddPut(pb::TxnRequest& request, const std::string& key, const std::string& value,
            int64_t lease) {
  pb::TxnRequest::Put& put = *request.add_success()->mutable_put();
  put.set_key(key);
  put.set_value(value);
  put.set_lease(lease);
}

void AddErase(pb::TxnRequest& request, const std::string& key) {
  request.add_success()->mutable_erase()->set_key(key);
}

void AddCondition(pb::TxnRequest& request, const std::string& key, int64_t revision) {
  pb::TxnRequest::Compare& compare = *request.add_compare();
  compare.set_target(pb::TxnRequest::Compare::MOD);
  compare.set_key(key);
  compare.set_mod_revision(revision);
}

}  // namespace symm::daemon
