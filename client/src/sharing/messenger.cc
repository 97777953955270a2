#include "client/src/sharing/messenger.h"

namespace symm::client {

Messenger::Messenger(Connection& connection, v1::MemberId member, int size,
                     std::shared_ptr<Wakeup> wakeup)
    : connection_(connection), wakeup_(std::move(wakeup)), peers_(size) {
  *request_.mutable_member() = std::move(member);
}

void Messenger::Start() {
  thread_ = std::jthread([this](const std::stop_token& stop) { Work(stop); });
}

void Messenger::Stop() { thread_ = {}; }

void Messenger::Send(v1::ExportState state) {
  std::unique_lock lock(mutex_);
  state_ = std::make_shared<v1::ExportState>(std::move(state));
  std::stop_source outdated = call_;
  changed_.notify_one();
  lock.unlock();
  outdated.request_stop();
}

PeerStates Messenger::peers() const {
  const std::scoped_lock lock(mutex_);
  return peers_;
}

void Messenger::Work(const std::stop_token& stop) {
  constexpr std::chrono::milliseconds kRest(100);
  while (!stop.stop_requested()) {
    try {
      if (Exchange(stop)) continue;
    } catch (const std::exception&) {
      refused_ = true;
    }
    std::unique_lock lock(mutex_);
    if (refused_) {
      // Only a new state, which says that the rank has stopped, is worth another call.
      wakeup_->Signal();
      const auto refused = state_;
      if (delivered_ == refused) changed_.wait(lock, stop, [&] { return state_ != refused; });
    }
    changed_.wait_for(lock, stop, kRest, [] { return false; });
  }
}

bool Messenger::Exchange(const std::stop_token& stop) {
  const std::shared_ptr<Link> link = connection_.Current();
  if (link == nullptr) return false;
  if (link_.lock() != link) {
    link_ = link;
    delivered_ = nullptr;
    request_.set_seen(0);
  }
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const v1::ExportState> state = state_;
  std::stop_source call = call_ = std::stop_source();
  lock.unlock();

  request_.set_sequence(request_.sequence() + 1);
  request_.clear_state();
  if (state != delivered_) *request_.mutable_state() = *state;
  const std::stop_callback forward(stop, [&] { call.request_stop(); });
  absl::StatusOr<v1::ExportsReply> reply = link->ExchangeExports(request_, call.get_token());
  if (!reply.ok()) {
    if (call.stop_requested()) return true;
    if (link->broken() || absl::IsUnavailable(reply.status()) ||
        absl::IsDeadlineExceeded(reply.status())) {
      return false;
    }
    refused_ = true;
    delivered_ = state;
    return false;
  }
  delivered_ = state;
  request_.set_seen(reply->version());
  lock.lock();
  for (auto& [rank, news] : *reply->mutable_peers())
    peers_.at(rank) = std::make_shared<v1::ExportState>(std::move(news));
  wakeup_->Signal();
  return true;
}

}  // namespace symm::client
