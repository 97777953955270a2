#include "client/src/sharing/messenger.h"

#include "proto/rules.h"

namespace symm::client {

Messenger::Messenger(Connection& connection, v1::MemberId member, int size,
                     std::shared_ptr<Wakeup> wakeup)
    : connection_(connection), wakeup_(std::move(wakeup)), peers_(size), fetched_(size) {
  *request_.mutable_member() = std::move(member);
  thread_ = std::jthread([this](const std::stop_token& stop) { Work(stop); });
}

void Messenger::Send(v1::ExportState state, ExportDescriptors descriptors) {
  MutexLock lock(mutex_);
  state_ = std::make_shared<v1::ExportState>(std::move(state));
  descriptors_.swap(descriptors);
  std::stop_source outdated = call_;
  changed_.notify_one();
  lock.Unlock();
  outdated.request_stop();
}

PeerStates Messenger::peers() const {
  const MutexLock lock(mutex_);
  return peers_;
}

std::shared_ptr<const GuardedFd> Messenger::TakeDescriptor(int owner, uint64_t id) {
  const MutexLock lock(mutex_);
  const auto entry = fetched_[owner].extract(id);
  return entry.empty() ? nullptr : entry.mapped();
}

void Messenger::DropDescriptors() {
  const MutexLock lock(mutex_);
  drops_descriptors_ = true;
  for (ExportDescriptors& each : fetched_) each.clear();
}

void Messenger::Work(const std::stop_token& stop) {
  constexpr std::chrono::milliseconds kRest(100);
  while (!stop.stop_requested()) {
    try {
      if (Exchange(stop)) continue;
    } catch (const std::exception&) {
      refused_ = true;
    }
    MutexLock lock(mutex_);
    if (refused_) {
      // Only a new state, which says that the rank has stopped, is worth another call.
      wakeup_->Signal();
      const auto refused = state_;
      if (delivered_ == refused)
        changed_.wait(lock, stop, [&]() SYMM_REQUIRES(mutex_) { return state_ != refused; });
    }
    changed_.wait_for(lock, stop, kRest, [] { return false; });
  }
}

bool Messenger::Exchange(const std::stop_token& stop) {
  const std::shared_ptr<DaemonStub> stub = connection_.Current();
  if (stub == nullptr) return false;
  if (stub_.lock() != stub) {
    stub_ = stub;
    delivered_ = nullptr;
    deposited_.clear();
    request_.set_seen(0);
  }
  MutexLock lock(mutex_);
  const std::shared_ptr<const v1::ExportState> state = state_;
  ExportDescriptors descriptors = descriptors_;
  std::stop_source call = call_ = std::stop_source();
  lock.Unlock();

  request_.set_sequence(request_.sequence() + 1);
  request_.clear_state();
  if (state != delivered_) *request_.mutable_state() = *state;
  Deposit(*stub, std::exchange(descriptors, {}));
  // A request that never arrived would leave its descriptors on deposit.
  if (!request_.tickets().empty()) call = std::stop_source();
  const std::stop_callback forward(stop, [&] { call.request_stop(); });
  absl::StatusOr<v1::ExportsReply> reply = stub->ExchangeExports(request_, call.get_token());
  if (!reply.ok()) {
    if (call.stop_requested()) return true;
    if (stub->broken() || absl::IsUnavailable(reply.status()) ||
        absl::IsDeadlineExceeded(reply.status())) {
      return false;
    }
    refused_ = true;
    delivered_ = state;
    return false;
  }
  delivered_ = state;
  for (const auto& [id, ticket] : request_.tickets()) deposited_.insert(id);
  for (auto& [rank, news] : *reply->mutable_peers()) {
    if (!Accept(*stub, rank, std::move(news))) return false;
  }
  request_.set_seen(reply->version());
  wakeup_->Signal();
  return true;
}

// If the daemon will not take one, the peers cannot map that offer.
void Messenger::Deposit(DaemonStub& stub, const ExportDescriptors& descriptors) {
  request_.clear_tickets();
  std::erase_if(deposited_, [&](uint64_t id) { return !descriptors.contains(id); });
  for (const auto& [id, descriptor] : descriptors) {
    if (deposited_.contains(id)) continue;
    if (const absl::StatusOr<uint64_t> ticket = stub.Deposit(descriptor->fd.get()); ticket.ok()) {
      (*request_.mutable_tickets())[id] = *ticket;
    } else {
      deposited_.insert(id);
    }
  }
}

bool Messenger::Accept(DaemonStub& stub, int rank, v1::ExportState news) {
  std::set<uint64_t> known;
  if (const auto before = peers().at(rank)) {
    for (const v1::ExportState::Offer& offer : before->offers()) known.insert(offer.id());
  }
  v1::ChannelRequest::Fetch fetch;
  fetch.set_group_id(request_.member().group_id());
  fetch.set_rank(request_.member().rank());
  fetch.mutable_exported()->set_owner(rank);
  ExportDescriptors descriptors;
  for (const v1::ExportState::Offer& offer : news.offers()) {
    if (!IsDescriptor(offer.kind()) || known.contains(offer.id()) || news.stopped()) continue;
    fetch.mutable_exported()->set_id(offer.id());
    absl::StatusOr<std::vector<UniqueFd>> fetched = stub.Fetch(fetch);
    if (stub.broken()) return false;
    if (fetched.ok())
      descriptors[offer.id()] = std::make_shared<GuardedFd>(std::move(fetched->front()));
  }
  const MutexLock lock(mutex_);
  // One that was never taken would keep its memory alive, so it goes with its offer.
  for (const v1::ExportState::Offer& offer : news.offers())
    descriptors.insert(fetched_[rank].extract(offer.id()));
  if (!drops_descriptors_) fetched_[rank].swap(descriptors);
  peers_[rank] = std::make_shared<v1::ExportState>(std::move(news));
  return true;
}

}  // namespace symm::client
