// The C entry points for sends and receives.

#include <array>

#include "client/src/calls/checks.h"

namespace symm::client {
namespace {

static_assert(kernels::kMaxTransfers == SYMM_MAX_TRANSFERS);

absl::StatusOr<kernels::TransferRequest> ReadTransfer(const Member& member,
                                                      const symm_transfer_t& given,
                                                      symm_stream_t stream) {
  if (given.direction != SYMM_SEND && given.direction != SYMM_RECEIVE) {
    return Invalid("direction %d is not known: use SYMM_SEND or SYMM_RECEIVE (1 or 2)",
                   given.direction);
  }
  SYMM_RETURN_IF_ERROR(CheckPeer("peer", given.peer, member));
  SYMM_ASSIGN_OR_RETURN(const abi::DataType type, CheckType(given.dtype));
  SYMM_RETURN_IF_ERROR(CheckCount("count", given.count, type));
  SYMM_RETURN_IF_ERROR(CheckMemory("data", given.data, given.count * ElementBytes(type),
                                   ElementBytes(type), member, stream));
  return kernels::TransferRequest{given.direction == SYMM_SEND, given.peer,
                                  static_cast<std::byte*>(given.data), given.count, type};
}

absl::Status CheckOwnPairs(std::span<const kernels::TransferRequest> requests, int rank) {
  const auto next = [&](auto from, bool sends) {
    return std::find_if(from, requests.end(),
                        [&](const auto& each) { return each.peer == rank && each.sends == sends; });
  };
  auto send = next(requests.begin(), true);
  auto receive = next(requests.begin(), false);
  while (send != requests.end() && receive != requests.end() && send->count == receive->count &&
         send->type == receive->type) {
    send = next(send + 1, true);
    receive = next(receive + 1, false);
  }
  if (send == requests.end() && receive == requests.end()) return absl::OkStatus();
  return Invalid(
      "a rank that sends to itself must receive that message, with its count and type, in the same "
      "batch");
}

absl::Status LaunchBatch(symm_group_t* group, const symm_transfer_t* transfers, size_t count,
                         symm_stream_t stream) {
  SYMM_ASSIGN_OR_RETURN(const auto member, AllHandles().groups.Find(group));
  if (count == 0) return member->Check().status;
  if (count > SYMM_MAX_TRANSFERS) {
    return Invalid("a batch of %d transfers is too long: use 0 to %d", count, SYMM_MAX_TRANSFERS);
  }
  SYMM_RETURN_IF_ERROR(CheckNotNull(transfers, "the array of transfers"));

  std::array<kernels::TransferRequest, SYMM_MAX_TRANSFERS> requests;
  std::array<Access, SYMM_MAX_TRANSFERS> accesses;
  for (size_t i = 0; i < count; ++i) {
    const auto request = ReadTransfer(*member, transfers[i], stream);
    if (!request.ok())
      return count == 1 ? request.status()
                        : Annotate(request.status(), absl::StrFormat("transfer %d", i));
    requests[i] = *request;
    accesses[i] = {kernels::BitsOf(request->address), request->count * ElementBytes(request->type),
                   !request->sends, static_cast<int>(i)};
  }
  SYMM_RETURN_IF_ERROR(CheckOwnPairs({requests.data(), count}, member->seat().id.rank()));
  if (const auto conflict = FindConflict({accesses.data(), count})) {
    return Invalid("transfers %d and %d overlap: keep what is received apart from the rest",
                   conflict->first.label, conflict->second.label);
  }
  return member->Submit([&](Queue& queue) {
    return queue.Launch(member->planner().Transfers({requests.data(), count}), stream);
  });
}

}  // namespace

extern "C" {

SYMM_API symm_result_t symm_send(symm_group_t* group, const void* data, uint64_t count,
                                 symm_dtype_t dtype, int32_t peer, symm_stream_t stream) {
  const symm_transfer_t transfer{SYMM_SEND, peer, const_cast<void*>(data), count, dtype};
  return Enter([&] { return LaunchBatch(group, &transfer, 1, stream); });
}

SYMM_API symm_result_t symm_receive(symm_group_t* group, void* data, uint64_t count,
                                    symm_dtype_t dtype, int32_t peer, symm_stream_t stream) {
  const symm_transfer_t transfer{SYMM_RECEIVE, peer, data, count, dtype};
  return Enter([&] { return LaunchBatch(group, &transfer, 1, stream); });
}

SYMM_API symm_result_t symm_send_receive(symm_group_t* group, const symm_transfer_t* transfers,
                                         size_t count, symm_stream_t stream) {
  return Enter([&] { return LaunchBatch(group, transfers, count, stream); });
}

}  // extern "C"
}  // namespace symm::client
