#include "client/python/common/thread_pool.h"

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <thread>
#include <utility>

namespace symm::python {
namespace {

struct ThreadPool {
  static ThreadPool& Get() {
    static ThreadPool* pool = [] {
      // A forked child has none of the threads.
      pthread_atfork(nullptr, nullptr, [] { pool = new ThreadPool; });
      return new ThreadPool;
    }();
    return *pool;
  }

  void Serve() {
    std::unique_lock lock(mutex);
    while (posted.wait_for(lock, std::chrono::seconds(10), [&] { return !tasks.empty(); })) {
      std::function<void()> task = std::move(tasks.front());
      tasks.pop_front();
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
      if (--unfinished == 0) idle.notify_all();
    }
    --threads;
  }

  std::mutex mutex;  // Guards the rest.
  std::condition_variable posted;
  std::condition_variable idle;
  std::deque<std::function<void()>> tasks;
  int unfinished = 0;
  int threads = 0;
};

std::atomic<int> python_tasks{0};

}  // namespace

void RunInPool(std::function<void()> task) {
  ThreadPool& pool = ThreadPool::Get();
  const std::scoped_lock lock(pool.mutex);
  if (pool.unfinished >= pool.threads) {
    std::thread(&ThreadPool::Serve, &pool).detach();
    ++pool.threads;
  }
  pool.tasks.push_back(std::move(task));
  ++pool.unfinished;
  pool.posted.notify_one();
}

void AwaitPool(std::chrono::milliseconds grace) {
  ThreadPool& pool = ThreadPool::Get();
  std::unique_lock lock(pool.mutex);
  pool.idle.wait_for(lock, grace, [&] { return pool.unfinished == 0; });
}

void RunPythonInPool(std::function<void()> task) {
  ++python_tasks;
  RunInPool([task = std::move(task)]() mutable {
    std::exchange(task, nullptr)();
    --python_tasks;
  });
}

bool PoolRunsPython() { return python_tasks > 0; }

}  // namespace symm::python
