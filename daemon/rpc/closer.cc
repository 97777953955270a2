#include "daemon/rpc/closer.h"

#include <spdlog/spdlog.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "daemon/rpc/impatience.h"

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

struct Closer::Lanes {
  struct Lane {
    std::deque<Batch> waiting;
    int threads = 0;
    size_t idle_threads = 0;
    std::condition_variable added;
  };

  std::optional<Batch> Next(std::optional<uid_t> key) {
    std::unique_lock lock(mutex);
    Lane& lane = busy.at(key);
    ++lane.idle_threads;
    lane.added.wait_for(lock, kIdleLife, [&] { return stopping || !lane.waiting.empty(); });
    --lane.idle_threads;
    if (lane.waiting.empty()) {
      if (--lane.threads == 0) busy.erase(key);
      finished.notify_all();
      return std::nullopt;
    }
    Batch batch = std::move(lane.waiting.front());
    lane.waiting.pop_front();
    return batch;
  }

  void Work(std::optional<uid_t> key) {
    while (std::optional<Batch> batch = Next(key)) {
      std::optional<Impatience> impatience;
      if (key.has_value()) impatience.emplace();
      for (UniqueFd& descriptor : batch->descriptors) close(std::move(descriptor));
    }
  }

  Close close;
  std::mutex mutex;
  std::condition_variable finished;
  bool stopping = false;
  std::map<std::optional<uid_t>, Lane> busy;  // The lane of no uid is for memory.
};

Closer::Closer(Close close) : lanes_(std::make_shared<Lanes>()) {
  lanes_->close = std::move(close);
}

Closer::~Closer() {
  std::unique_lock lock(lanes_->mutex);
  lanes_->stopping = true;
  for (auto& [key, lane] : lanes_->busy) lane.added.notify_all();
  lanes_->finished.wait_for(lock, std::chrono::seconds(5), [&] { return lanes_->busy.empty(); });
}

void Closer::Add(std::vector<UniqueFd> descriptors) {
  Enqueue(std::nullopt, {std::move(descriptors)});
}

void Closer::AddSuspect(uid_t uid, std::vector<UniqueFd> descriptors, Charge charge) {
  Enqueue(uid, {std::move(descriptors), std::move(charge)});
}

void Closer::Enqueue(std::optional<uid_t> key, Batch batch) {
  if (batch.descriptors.empty()) return;
  const std::scoped_lock lock(lanes_->mutex);
  Lanes::Lane& lane = lanes_->busy[key];
  lane.waiting.push_back(std::move(batch));
  lane.added.notify_one();
  if (lane.waiting.size() <= lane.idle_threads) return;
  if (lane.threads == (key.has_value() ? 1 : kThreadsForMemory)) return;
  try {
    std::thread([lanes = lanes_, key] { lanes->Work(key); }).detach();
    ++lane.threads;
  } catch (const std::system_error& error) {
    spdlog::warn("descriptors stay open until a thread can be started: {}", error.what());
  }
}

}  // namespace symm::daemon
