#include "client/python/shim/host_lane.h"

namespace symm::shim {

WorkPtr HostLane::Run(c10d::OpType type, Tensors outputs, bool async, std::function<void()> call) {
  const auto work = c10::make_intrusive<HostWork>(type, std::move(outputs));
  std::unique_lock lock(mutex_);
  TORCH_CHECK(!stopped_, "symm: this process group has been destroyed or aborted");
  if (!async && !busy_ && jobs_.empty()) {
    busy_ = true;
    lock.unlock();
    Perform({work, std::move(call)});
  } else {
    if (!thread_.joinable()) thread_ = std::thread(&HostLane::Serve, shared_from_this());
    jobs_.push_back({work, std::move(call)});
    lock.unlock();
    changed_.notify_all();
  }
  if (!async) work->wait(kNoTimeout);
  return work;
}

void HostLane::Perform(Job job) {  // NOLINT(performance-unnecessary-value-param): it owns the job.
  std::exception_ptr error;
  try {
    Translated(job.call);
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  std::unique_lock lock(mutex_);
  busy_ = false;
  lock.unlock();
  changed_.notify_all();
  job.work->Finish(error);
}

void HostLane::Serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return jobs_.empty() ? stopped_ : !busy_; });
    if (jobs_.empty()) return;
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    busy_ = true;
    lock.unlock();
    Perform(std::move(job));
  }
}

bool HostLane::AwaitIdle(milliseconds grace) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, grace, [&] { return jobs_.empty() && !busy_; });
}

void HostLane::Stop() {
  std::unique_lock lock(mutex_);
  stopped_ = true;
  std::thread thread = std::move(thread_);
  lock.unlock();
  changed_.notify_all();
  JoinOrDetach(std::move(thread));
}

void JoinOrDetach(std::thread thread) {
  if (thread.get_id() == std::this_thread::get_id()) {
    thread.detach();
  } else if (thread.joinable()) {
    thread.join();
  }
}

}  // namespace symm::shim
