// Set-up that waits for other ranks, run at once or on a thread of its own.
#pragma once

#include <functional>
#include <future>
#include <memory>

#include "client/src/api/boundary.h"
#include "client/src/session/connection/cancellation.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::client {

// Its arguments have been checked.
template <typename Object>
struct SetUp {
  using Result = absl::StatusOr<std::shared_ptr<Object>>;

  SetUp(const std::shared_ptr<Session>& session, Cancellation::Withdrawal withdrawal,
        std::function<Result()> body)
      : cancellation(std::make_shared<Cancellation>(
            std::shared_ptr<Connection>(session, &session->connection()), std::move(withdrawal))),
        work(std::move(body)) {}

  Result operator()() const {
    std::shared_ptr<Object> made;
    absl::Status status = cancellation->Run([&]() -> absl::Status {
      SYMM_ASSIGN_OR_RETURN(made, work());
      return absl::OkStatus();
    });
    if (status.ok()) return made;
    if constexpr (std::same_as<Object, Member>) {
      if (made != nullptr) made->Leave().IgnoreError();
    }
    return status;
  }

  std::shared_ptr<Cancellation> cancellation;
  std::function<Result()> work;
};

// Names a set-up that is made in a group.
inline Cancellation::Withdrawal WithdrawalOf(const Member& member,
                                             Cancellation::Withdrawal::Kind kind,
                                             uint64_t number = 0) {
  Cancellation::Withdrawal withdrawal;
  withdrawal.set_kind(kind);
  withdrawal.set_group_id(member.rank_info().id.group_id());
  withdrawal.set_rank(member.rank());
  withdrawal.set_number(number);
  return withdrawal;
}

template <typename Object>
struct Pending {
  std::shared_ptr<Cancellation> cancellation;
  std::shared_future<typename SetUp<Object>::Result> result;
};

// ---- Entry points. `prepare` gives a SetUp, or the reason to refuse the call. ----

template <typename Handle, typename Prepare>
symm_result_t RunNow(Handle** out, Prepare prepare, const char* name = __builtin_FUNCTION()) {
  const auto run = [&] {
    const auto set_up = prepare();
    return set_up.ok() ? (*set_up)() : set_up.status();
  };
  return Enter([&] { return Produce(out, run); }, name);
}

template <typename Object>
absl::StatusOr<std::shared_ptr<Pending<Object>>> RunOnThread(
    const absl::StatusOr<SetUp<Object>>& set_up) {
  SYMM_RETURN_IF_ERROR(set_up.status());
  try {
    return std::make_shared<Pending<Object>>(
        Pending<Object>{set_up->cancellation, std::async(std::launch::async, *set_up)});
  } catch (const std::exception& error) {
    // It has taken its number. Once cancelled, it gives that up and waits for nothing.
    set_up->cancellation->Cancel(FromException(error));
    return (*set_up)().status();
  }
}

template <typename Handle, typename Prepare>
symm_result_t Start(Handle** out, Prepare prepare, const char* name = __builtin_FUNCTION()) {
  return Enter([&] { return Produce(out, [&] { return RunOnThread(prepare()); }); }, name);
}

// The handle lasts while it waits, so that another thread can cancel it.
template <typename PendingHandle, typename Handle>
symm_result_t Finish(PendingHandle* handle, Handle** out, const char* name = __builtin_FUNCTION()) {
  const auto finish = [&](const auto& pending) {
    return Produce(out, [&] {
      pending.result.wait();
      const absl::Status forgotten = Forget(handle);
      return forgotten.ok() ? pending.result.get() : forgotten;
    });
  };
  return With(handle, finish, name);
}

template <typename Object>
absl::Status Wait(const Pending<Object>& pending, uint64_t timeout_ms, int32_t* done) {
  const std::chrono::milliseconds timeout(std::min(timeout_ms, kMaxTimeoutMs));
  return Give(
      done, [&] { return pending.result.wait_for(timeout) == std::future_status::ready ? 1 : 0; });
}

template <typename Object>
absl::Status Cancel(const Pending<Object>& pending, const char* reason) {
  const std::string why = reason != nullptr ? ": " + Printable(reason, 256) : "";
  pending.cancellation->Cancel(absl::CancelledError("the set-up was cancelled" + why));
  return absl::OkStatus();
}

}  // namespace symm::client
