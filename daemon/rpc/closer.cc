#include "daemon/rpc/closer.h"

#include <spdlog/spdlog.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <thread>

#include "daemon/rpc/interrupt_timer.h"
#include "platform/mutex.h"

namespace symm::daemon {
namespace {

// So that one slow call into the driver does not keep everybody's memory pinned.
constexpr int kThreadsForMemory = 4;
constexpr std::chrono::seconds kIdleLife(1);

}  // namespace

struct Closer::Batch {
  std::vector<UniqueFd> descriptors;
  Charge charge = {};
};

struct Closer::Queues {
  struct Queue {
    std::deque<Batch> waiting;
    int threads = 0;
    size_t idle_threads = 0;
    std::condition_variable added;
  };

  std::optional<Batch> Next(std::optional<uid_t> key) {
    MutexLock lock(mutex);
    Queue& queue = busy.at(key);
    ++queue.idle_threads;
    queue.added.wait_for(lock, kIdleLife,
                         [&]() SYMM_REQUIRES(mutex) { return stopping || !queue.waiting.empty(); });
    --queue.idle_threads;
    if (queue.waiting.empty()) {
      if (--queue.threads == 0) busy.erase(key);
      finished.notify_all();
      return std::nullopt;
    }
    Batch batch = std::move(queue.waiting.front());
    queue.waiting.pop_front();
    return batch;
  }

  void Work(std::optional<uid_t> key) {
    while (std::optional<Batch> batch = Next(key)) {
      std::optional<InterruptTimer> interrupts;
      if (key.has_value()) interrupts.emplace();
      batch->descriptors.clear();
    }
  }

  Mutex mutex;
  std::condition_variable finished;
  bool stopping SYMM_GUARDED_BY(mutex) = false;
  // The queue of no uid is for memory.
  std::map<std::optional<uid_t>, Queue> busy SYMM_GUARDED_BY(mutex);
};

Closer::Closer() : queues_(std::make_shared<Queues>()) {}

Closer::~Closer() {
  MutexLock lock(queues_->mutex);
  queues_->stopping = true;
  for (auto& [key, queue] : queues_->busy) queue.added.notify_all();
  queues_->finished.wait_for(lock, std::chrono::seconds(5),
                             [&]() SYMM_REQUIRES(queues_->mutex) { return queues_->busy.empty(); });
}

void Closer::Add(std::vector<UniqueFd> descriptors) {
  Enqueue(std::nullopt, {std::move(descriptors)});
}

void Closer::AddSuspect(uid_t uid, std::vector<UniqueFd> descriptors, Charge charge) {
  Enqueue(uid, {std::move(descriptors), std::move(charge)});
}

void Closer::Enqueue(std::optional<uid_t> key, Batch batch) {
  if (batch.descriptors.empty()) return;
  const MutexLock lock(queues_->mutex);
  Queues::Queue& queue = queues_->busy[key];
  queue.waiting.push_back(std::move(batch));
  queue.added.notify_one();
  if (queue.waiting.size() <= queue.idle_threads) return;
  if (queue.threads == (key.has_value() ? 1 : kThreadsForMemory)) return;
  try {
    std::thread([queues = queues_, key] { queues->Work(key); }).detach();
    ++queue.threads;
  } catch (const std::system_error& error) {
    spdlog::warn("descriptors stay open until a thread can be started: {}", error.what());
  }
}

}  // namespace symm::daemon
