#pragma once

#include <future>
#include <memory>
#include <thread>

#include "client/src/session/group/rendezvous.h"
#include "client/src/sharing/imports.h"
#include "client/src/sharing/offers.h"

namespace symm::client {

// Makes every driver call that one rank's sharing needs, since any of them may wait for a kernel.
// It ends, and passes as a fence, once the sharing has stopped and all is unmapped.
//
// Sharing stops for good when the group fails, a rank goes, or another rank's sharing stops. A
// failed kernel may outlast its peers', so a rank then unmaps only when its own rows are zero and
// its own calls have ended.
class SharingThread final : public Fence {
 public:
  // Throws if no thread can be started.
  SharingThread(const LocalRank& self, std::shared_ptr<ExportTable> table,
                std::shared_ptr<Wakeup> wakeup, std::unique_ptr<Offers> offers);
  SharingThread(const SharingThread&) = delete;
  SharingThread& operator=(const SharingThread&) = delete;
  ~SharingThread() override;

  // Stops the sharing, and waits a moment for the end. The rank's session may then go.
  void Leave();
  bool Passed() override;
  void Wait() override { ended_.wait(); }

 private:
  void Work();
  // Gives whether there is more to do.
  bool Step();
  void Rest();
  // Leaves out those that can no longer answer.
  PeerStates Peers() const;
  void StopIfDue(const PeerStates& peers);
  void Publish();
  const abi::StatusPage& page() const { return *static_cast<abi::StatusPage*>(page_->data()); }

  const std::shared_ptr<SharedMapping> page_;
  const std::shared_ptr<ExportTable> table_;
  const std::shared_ptr<Wakeup> wakeup_;
  Messenger messenger_;
  std::atomic<bool> leaving_{false};
  std::atomic<bool> left_{false};

  // Its thread's.
  std::unique_ptr<Offers> offers_;
  Imports imports_;
  bool stopped_ = false;

  std::promise<void> end_;
  const std::shared_future<void> ended_ = end_.get_future();
  std::jthread thread_;
};

}  // namespace symm::client
