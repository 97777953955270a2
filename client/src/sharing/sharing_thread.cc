#include "client/src/sharing/sharing_thread.h"

#include <algorithm>

#include "client/src/session/failure/failure.h"

namespace symm::client {
namespace {

static_assert(kernels::kMaxSharingRanks <= 64);

// A bit for each.
uint64_t GoneRanks(const abi::StatusPage& page) {
  return abi::LoadWord(page.lost.words[0]) | abi::LoadWord(page.left.words[0]);
}

}  // namespace

SharingThread::SharingThread(const LocalRank& self, std::shared_ptr<ExportTable> table,
                             std::shared_ptr<Wakeup> wakeup, std::unique_ptr<Offers> offers)
    : page_(self.membership->page),
      table_(std::move(table)),
      wakeup_(std::move(wakeup)),
      messenger_(self.session->connection(), self.id, self.size, wakeup_),
      offers_(std::move(offers)),
      imports_(*self.device, messenger_) {
  thread_ = std::jthread([this] { Work(); });
}

SharingThread::~SharingThread() {
  leaving_ = left_ = true;
  wakeup_->Signal();
}

void SharingThread::Leave() {
  constexpr std::chrono::milliseconds kPatience(250);
  leaving_ = true;
  wakeup_->Signal();
  ended_.wait_for(kPatience);
  left_ = true;
  wakeup_->Signal();
  messenger_.Stop();
}

bool SharingThread::Passed() {
  return ended_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

void SharingThread::Work() {
  for (bool more = true; more;) {
    try {
      more = Step();
      if (more) Rest();
    } catch (const std::bad_alloc&) {
      leaving_ = true;
    }
  }
  offers_ = nullptr;
  end_.set_value();
}

// Nothing tells of a kernel's failure, or of a free of memory that is not declared. So it looks.
void SharingThread::Rest() {
  constexpr std::chrono::milliseconds kLookEvery(200);
  constexpr std::chrono::milliseconds kPollEvery(1);
  if (!offers_->draining() && !imports_.unmapping()) {
    wakeup_->Wait(kLookEvery);
    return;
  }
  for (int poll = 0; poll < kLookEvery / kPollEvery; ++poll) {
    if (wakeup_->Wait(kPollEvery) || offers_->AnyFencePassed()) return;
    if (imports_.TryToUnmap()) return Publish();
  }
}

bool SharingThread::Step() {
  const PeerStates peers = Peers();
  const bool had_stopped = stopped_;
  StopIfDue(peers);
  const bool changed = offers_->Advance(peers);
  // The end of an offer says that the peers are done with it, which a call that failed cannot say.
  if (!stopped_) {
    StopIfDue(peers);
    if (stopped_) offers_->Advance(peers);
  }
  if (changed || stopped_ != had_stopped) Publish();
  if (stopped_ && offers_->drained()) imports_.EndAll();
  const bool mapped = !stopped_ && imports_.Follow(peers);
  if (imports_.TryToUnmap() || mapped) Publish();
  return !stopped_ || !offers_->empty() || imports_.unmapping();
}

PeerStates SharingThread::Peers() const {
  PeerStates peers = messenger_.peers();
  const uint64_t gone = GoneRanks(page());
  for (int rank = 0; std::cmp_less(rank, peers.size()); ++rank) {
    if (((gone >> rank) & 1) != 0 || left_ || messenger_.refused()) peers[rank] = nullptr;
  }
  return peers;
}

void SharingThread::StopIfDue(const PeerStates& peers) {
  const auto has_stopped = [](const auto& peer) { return peer != nullptr && peer->stopped(); };
  stopped_ |= leaving_ || messenger_.refused() || HasFailed(page()) || GoneRanks(page()) != 0 ||
              std::ranges::any_of(peers, has_stopped);
  if (!stopped_) return;
  table_->Close();
  messenger_.DropDescriptors();
}

void SharingThread::Publish() {
  v1::ExportState state;
  ExportDescriptors descriptors = offers_->Describe(state);
  imports_.Describe(state);
  state.set_stopped(stopped_);
  messenger_.Send(std::move(state), std::move(descriptors));
}

}  // namespace symm::client
