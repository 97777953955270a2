#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <thread>

#include "client/python/shim/host/host_work.h"
#include "platform/mutex.h"

namespace symm::shim {

// Messages between CPU tensors, by gloo's rules: they match by tag, a receive may take any source,
// and none waits for another or for a collective. symm's own sends keep one order, so they will
// not do. Thread-safe.
//
// Each rank has a ring of bytes for each source, in a window. A message is a header and then its
// data. A thread moves all that are under way, and sleeps when there are none.
class HostTransport : public std::enable_shared_from_this<HostTransport> {
 public:
  static constexpr int kAnySource = -1;

  // Every rank of the group makes one together.
  HostTransport(DomainPtr domain, std::shared_ptr<const Group> group);

  WorkPtr Send(const at::Tensor& tensor, int peer, int tag, milliseconds patience);
  WorkPtr Receive(const at::Tensor& tensor, int peer, int tag, milliseconds patience);
  // The messages so far. They have no deadline of their own, so `timeout` fails the process group.
  Condition Mark(milliseconds timeout);
  bool HasUnsentMessages();
  // Withdraws the receives for which nothing has come. Peers' messages then fail where they would
  // have to wait for this rank.
  void StopReceiving();
  // Fails what is under way. The group may then be left.
  void Stop();

 private:
  struct Ring;
  struct Header {
    int64_t tag;
    uint64_t bytes;
  };
  struct Message {
    int peer = kAnySource;
    Header header = {};
    at::Tensor packed = {};
    at::Tensor target = {};                  // For a receive.
    c10::intrusive_ptr<HostWork> work = {};  // Null for one that came before its receive.
    uint64_t moved = 0;                      // Of the header and the data.
    std::exception_ptr error = nullptr;
  };

  WorkPtr Post(Message message, bool sends, milliseconds patience, std::string what);
  bool Withdraw(const HostWork& work, const Exception& why);
  void Serve();
  Ring& RingOf(int owner, int source) const;
  // These two return whether any byte moved.
  bool Push(int peer) SYMM_REQUIRES(mutex_);
  bool Pull(int peer) SYMM_REQUIRES(mutex_);
  std::list<Message>::iterator ReceiveFor(const Message& arrival) SYMM_REQUIRES(mutex_);
  void MatchEarlyArrivals() SYMM_REQUIRES(mutex_);
  bool Wants(int peer) const SYMM_REQUIRES(mutex_);
  void WithdrawReceives() SYMM_REQUIRES(mutex_);
  // Those that this rank has finished with.
  void CloseRings() SYMM_REQUIRES(mutex_);
  bool HasClosed(int peer, bool to_sends) const;
  void FailIf(const std::function<std::exception_ptr(int peer, bool sends)>& cause)
      SYMM_REQUIRES(mutex_);
  // Of any message that is under way.
  const HostWork* FindWork(const std::function<bool(const HostWork&)>& matches) const
      SYMM_REQUIRES(mutex_);
  bool Idle() const SYMM_REQUIRES(mutex_);
  static void Complete(const Message& message);

  const DomainPtr domain_;
  const std::shared_ptr<const Group> group_;
  const int rank_;
  const int size_;
  std::optional<Window> window_;
  const uint64_t* buffers_;
  const void* status_;
  std::atomic<bool> completing_{false};  // Messages that have left `finished_`.

  Mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::deque<Message>> sending_ SYMM_GUARDED_BY(mutex_);  // By peer.
  std::vector<Message> arriving_ SYMM_GUARDED_BY(mutex_);             // By peer.
  std::list<Message> posted_ SYMM_GUARDED_BY(mutex_);
  std::list<Message> early_ SYMM_GUARDED_BY(mutex_);
  std::vector<Message> finished_ SYMM_GUARDED_BY(mutex_);
  bool receiving_ SYMM_GUARDED_BY(mutex_) = true;
  bool stopped_ SYMM_GUARDED_BY(mutex_) = false;
  std::thread thread_ SYMM_GUARDED_BY(mutex_);
};

}  // namespace symm::shim
