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
class Pending {
 public:
  std::shared_ptr<Cancellation> cancellation;
  std::shared_future<typename SetUp<Object>::Result> result;
};

template <typename Object>
absl::StatusOr<std::shared_ptr<Object>> RunNow(const absl::StatusOr<SetUp<Object>>& set_up) {
  SYMM_RETURN_IF_ERROR(set_up.status());
  return (*set_up)();
}

template <typename Object>
absl::StatusOr<std::shared_ptr<Pending<Object>>> Start(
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

// The handle lasts while it waits, so that another thread can cancel it.
template <typename Object>
absl::StatusOr<std::shared_ptr<Object>> Finish(HandleTable<Pending<Object>>& table, void* handle) {
  SYMM_ASSIGN_OR_RETURN(const auto pending, table.Find(handle));
  auto result = pending->result.get();
  SYMM_RETURN_IF_ERROR(table.Take(handle).status());
  return result;
}

template <typename Object>
absl::Status Wait(HandleTable<Pending<Object>>& table, void* handle, uint64_t timeout_ms,
                  int32_t* done) {
  SYMM_ASSIGN_OR_RETURN(const auto pending, table.Find(handle));
  SYMM_RETURN_IF_ERROR(CheckNotNull(done, "the pointer for the result"));
  const std::chrono::milliseconds timeout(std::min(timeout_ms, kMaxTimeoutMs));
  *done = pending->result.wait_for(timeout) == std::future_status::ready ? 1 : 0;
  return absl::OkStatus();
}

template <typename Object>
absl::Status Cancel(HandleTable<Pending<Object>>& table, void* handle, const char* reason) {
  SYMM_ASSIGN_OR_RETURN(const auto pending, table.Find(handle));
  const std::string why = reason != nullptr ? ": " + Printable(reason, 256) : "";
  pending->cancellation->Cancel(absl::CancelledError("the set-up was cancelled" + why));
  return absl::OkStatus();
}

// An entry point whose result is the handle of what `make` gives.
template <typename Object, typename Handle, typename Make>
symm_result_t EnterToMake(HandleTable<Object> Handles::* table, Handle** out, Make make,
                          const char* name = __builtin_FUNCTION()) {
  return Enter([&] { return Produce(AllHandles().*table, out, make); }, name);
}

}  // namespace symm::client
