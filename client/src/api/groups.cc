// The C entry points for clients and groups.

#include "client/src/api/boundary.h"
#include "client/src/api/set_up.h"
#include "platform/environment.h"
#include "platform/process.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::client {
namespace {

absl::Status HostCannotTrap() {
  return Invalid("SYMM_GROUP_TRAP_ON_FAILURE is for GPUs: leave it out for a host group");
}

static_assert(abi::kMaxRanks == SYMM_MAX_RANKS && kNoColor == SYMM_NO_COLOR &&
              kDefaultPadBytes == SYMM_DEFAULT_PAD_BYTES &&
              Member::kNoDeadline == SYMM_NO_DEADLINE);

constexpr uint64_t kMaxPadBytes = 64 << 20;

// Descriptors reach every rank of a node and need no IMEX channel, so automatic mode takes them.
absl::StatusOr<bool> WantsFabric(uint32_t flags) {
  SYMM_RETURN_IF_ERROR(CheckFlags(flags, SYMM_CLIENT_FABRIC_HANDLES));
  const std::string mode = env::Get(env::kHandles).value_or("auto");
  if (mode != "auto" && mode != "fabric") {
    return Invalid("%s is %s: use auto or fabric", env::kHandles, Quote(mode));
  }
  return flags != 0 || mode == "fabric";
}

absl::Status AddFlags(uint32_t flags, JoinOptions& options) {
  SYMM_RETURN_IF_ERROR(CheckFlags(flags, (2 * SYMM_GROUP_ACROSS_LAUNCHES) - 1));
  const auto has = [&](uint32_t any) { return (flags & any) != 0; };
  if (has(SYMM_GROUP_CONTINUE_ON_FAILURE) &&
      has(SYMM_GROUP_TRAP_ON_FAILURE | SYMM_GROUP_HOLD_UNTIL_ABORT)) {
    return Invalid("a group cannot both continue on failure and trap or hold: choose one");
  }
  if (has(SYMM_GROUP_ORDER_REPLAYS) && has(SYMM_GROUP_UNORDERED_REPLAYS))
    return Invalid("replays cannot be both ordered and unordered: choose one");
  if (has(SYMM_GROUP_ORDER_REPLAYS | SYMM_GROUP_UNORDERED_REPLAYS))
    options.order_replays = has(SYMM_GROUP_ORDER_REPLAYS);
  if (has(SYMM_GROUP_HOLD_UNTIL_ABORT)) options.hold = Hold::kUntilAbort;
  if (has(SYMM_GROUP_CONTINUE_ON_FAILURE)) {
    options.hold = Hold::kNever;
    options.trap_on_failure = false;
  }
  options.trap_on_failure |= has(SYMM_GROUP_TRAP_ON_FAILURE);
  options.no_multicast |= has(SYMM_GROUP_NO_MULTICAST);
  options.no_memory_sharing |= has(SYMM_GROUP_NO_MEMORY_SHARING);
  options.across_launches |= has(SYMM_GROUP_ACROSS_LAUNCHES);
  options.deterministic |= has(SYMM_GROUP_DETERMINISTIC);
  if (options.trap_on_failure && options.device->is_host()) return HostCannotTrap();
  return absl::OkStatus();
}

uint32_t FlagsOf(const JoinOptions& options) {
  return (options.trap_on_failure ? SYMM_GROUP_TRAP_ON_FAILURE : 0) |
         (options.hold == Hold::kNever ? SYMM_GROUP_CONTINUE_ON_FAILURE : 0) |
         (options.hold == Hold::kUntilAbort ? SYMM_GROUP_HOLD_UNTIL_ABORT : 0) |
         (options.no_multicast ? SYMM_GROUP_NO_MULTICAST : 0) |
         (options.no_memory_sharing ? SYMM_GROUP_NO_MEMORY_SHARING : 0) |
         (options.across_launches ? SYMM_GROUP_ACROSS_LAUNCHES : 0) |
         (options.deterministic ? SYMM_GROUP_DETERMINISTIC : 0) |
         (options.order_replays ? 0 : SYMM_GROUP_UNORDERED_REPLAYS);
}

absl::StatusOr<uint64_t> DefaultTimeoutMs() {
  SYMM_ASSIGN_OR_RETURN(const absl::Duration timeout,
                        ParseDuration(env::kTimeout, env::Get(env::kTimeout).value_or("5min")));
  return absl::ToInt64Milliseconds(timeout);
}

absl::StatusOr<uint32_t> FlagsOfEnvironment() {
  const std::string shares = env::Get(env::kShareMemory).value_or("1");
  if (shares != "0" && shares != "1")
    return Invalid("%s is %s: use 0 or 1", env::kShareMemory, Quote(shares));
  return shares == "0" ? SYMM_GROUP_NO_MEMORY_SHARING : 0;
}

absl::StatusOr<SetUp<Member>> PrepareJoin(symm_client_t* client, const symm_group_options_t* user) {
  SYMM_ASSIGN_OR_RETURN(const auto session, AllHandles().clients.Find(client));
  SYMM_RETURN_IF_ERROR(CheckNotNull(user, "options"));
  SYMM_ASSIGN_OR_RETURN(const symm_group_options_t given, ReadOptions(user, 48));
  SYMM_RETURN_IF_ERROR(CheckNotNull(given.name, "the group name"));
  SYMM_RETURN_IF_ERROR(CheckName("group name", given.name));
  SYMM_RETURN_IF_ERROR(CheckRank(given.rank, given.size));
  if (given.reserved != 0) return Invalid("options.reserved is %d: it must be 0", given.reserved);

  JoinOptions options{.name = given.name,
                      .rank = given.rank,
                      .size = given.size,
                      .timeout_ms = given.timeout_ms,
                      .max_blocks = given.max_blocks};
  if (options.timeout_ms == 0) {
    SYMM_ASSIGN_OR_RETURN(options.timeout_ms, DefaultTimeoutMs());
  }
  SYMM_RETURN_IF_ERROR(CheckTimeout(options.timeout_ms));
  SYMM_ASSIGN_OR_RETURN(options.device, Device::Open(given.device));
  SYMM_RETURN_IF_ERROR(AddFlags(given.flags, options));
  SYMM_ASSIGN_OR_RETURN(const uint32_t implied, FlagsOfEnvironment());
  SYMM_RETURN_IF_ERROR(AddFlags(implied, options));
  Cancellation::Withdrawal withdrawal;
  withdrawal.set_name(options.name);
  withdrawal.set_rank(options.rank);
  withdrawal.set_size(options.size);
  if (!options.across_launches) withdrawal.set_launch(session->launch().name);
  return SetUp<Member>(session, withdrawal, [=] { return Member::Join(session, options); });
}

// Takes the split's number, so nothing after it may refuse the call.
absl::StatusOr<SetUp<Member>> PrepareSplit(symm_group_t* group, int color, int key,
                                           const symm_split_options_t* user) {
  SYMM_ASSIGN_OR_RETURN(const auto parent, AllHandles().groups.Find(group));
  SYMM_ASSIGN_OR_RETURN(const symm_split_options_t given, ReadOptions(user, 16));
  SYMM_RETURN_IF_ERROR(CheckColor(color));
  JoinOptions options = parent->options();
  SYMM_RETURN_IF_ERROR(AddFlags(given.flags, options));
  if (given.max_blocks != 0) options.max_blocks = given.max_blocks;
  const uint64_t number = parent->NextSplitNumber();
  return SetUp<Member>(parent->seat().session,
                       WithdrawalOf(*parent, Cancellation::Withdrawal::SPLIT, number),
                       [=] { return parent->Split(number, color, key, options); });
}

absl::StatusOr<SetUp<Member>> PrepareRegroup(symm_group_t* group, Regrouping how,
                                             const symm_regroup_options_t* user) {
  SYMM_ASSIGN_OR_RETURN(const auto old, AllHandles().groups.Find(group));
  SYMM_ASSIGN_OR_RETURN(const symm_regroup_options_t given, ReadOptions(user, 32));
  if (given.reserved != 0) return Invalid("options.reserved is %d: it must be 0", given.reserved);
  if (given.exclude_count > abi::kMaxRanks) {
    return Invalid("exclude_count %d is out of range: use 0 to %d", given.exclude_count,
                   abi::kMaxRanks);
  }
  if (given.exclude_count != 0)
    SYMM_RETURN_IF_ERROR(CheckNotNull(given.exclude, "the array of ranks to exclude"));
  const std::vector<int> exclude(given.exclude, given.exclude + given.exclude_count);
  SYMM_RETURN_IF_ERROR(CheckExclusions(exclude, old->seat().id.rank(), old->seat().size));
  const uint64_t timeout_ms = given.timeout_ms != 0 ? given.timeout_ms : old->options().timeout_ms;
  SYMM_RETURN_IF_ERROR(CheckTimeout(timeout_ms));
  const auto kind = how == Regrouping::kShrink ? Cancellation::Withdrawal::SHRINK
                                               : Cancellation::Withdrawal::REPLACE;
  return SetUp<Member>(old->seat().session, WithdrawalOf(*old, kind),
                       [=] { return old->Regroup(how, exclude, timeout_ms); });
}

symm_result_t WithMember(symm_group_t* group, absl::FunctionRef<absl::Status(Member&)> body,
                         const char* name = __builtin_FUNCTION()) {
  return Enter(
      [&] {
        SYMM_ASSIGN_OR_RETURN(const auto member, AllHandles().groups.Find(group));
        return body(*member);
      },
      name);
}

}  // namespace

extern "C" {

SYMM_API symm_result_t symm_client_connect(const symm_client_options_t* options,
                                           symm_client_t** client) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const symm_client_options_t given, ReadOptions(options, 32));
    SYMM_ASSIGN_OR_RETURN(const bool fabric, WantsFabric(given.flags));
    if (given.reserved != 0) return Invalid("options.reserved is %d: it must be 0", given.reserved);
    DaemonChoice choice;
    if (given.runtime_dir != nullptr) choice.runtime_dir = given.runtime_dir;
    if (given.job_key != nullptr) choice.job_key = given.job_key;
    return Produce(AllHandles().clients, client, [&] { return Session::Open(choice, fabric); });
  });
}

SYMM_API symm_result_t symm_client_get_info(symm_client_t* client, symm_client_info_t* info) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const auto session, AllHandles().clients.Find(client));
    const Connection& connection = session->connection();
    symm_client_info_t found{.across_nodes = connection.across_nodes() ? 1 : 0};
    IdentifyDirectory(connection.runtime_dir()).copy(found.node_id, sizeof(found.node_id) - 1);
    return WriteInfo(found, info, 112);
  });
}

SYMM_API symm_result_t symm_client_close(symm_client_t* client) {
  return Enter([&] { return AllHandles().clients.Take(client).status(); });
}

SYMM_API symm_result_t symm_group_join(symm_client_t* client, const symm_group_options_t* options,
                                       symm_group_t** group) {
  return Enter([&] {
    return Produce(AllHandles().groups, group,
                   [&] { return RunNow(PrepareJoin(client, options)); });
  });
}

SYMM_API symm_result_t symm_group_join_start(symm_client_t* client,
                                             const symm_group_options_t* options,
                                             symm_pending_join_t** pending) {
  return Enter([&] {
    return Produce(AllHandles().pending_groups, pending,
                   [&] { return Start(PrepareJoin(client, options)); });
  });
}

SYMM_API symm_result_t symm_group_join_finish(symm_pending_join_t* pending, symm_group_t** group) {
  return Enter([&] {
    return Produce(AllHandles().groups, group,
                   [&] { return Finish(AllHandles().pending_groups, pending); });
  });
}

SYMM_API symm_result_t symm_group_join_wait(symm_pending_join_t* pending, uint64_t timeout_ms,
                                            int32_t* done) {
  return Enter([&] { return Wait(AllHandles().pending_groups, pending, timeout_ms, done); });
}

SYMM_API symm_result_t symm_group_join_cancel(symm_pending_join_t* pending, const char* reason) {
  return Enter([&] { return Cancel(AllHandles().pending_groups, pending, reason); });
}

SYMM_API symm_result_t symm_group_split(symm_group_t* parent, int32_t color, int32_t key,
                                        const symm_split_options_t* options, symm_group_t** group) {
  return Enter([&] {
    return Produce(AllHandles().groups, group,
                   [&] { return RunNow(PrepareSplit(parent, color, key, options)); });
  });
}

SYMM_API symm_result_t symm_group_split_start(symm_group_t* parent, int32_t color, int32_t key,
                                              const symm_split_options_t* options,
                                              symm_pending_join_t** pending) {
  return Enter([&] {
    return Produce(AllHandles().pending_groups, pending,
                   [&] { return Start(PrepareSplit(parent, color, key, options)); });
  });
}

SYMM_API symm_result_t symm_group_split_finish(symm_pending_join_t* pending, symm_group_t** group) {
  return symm_group_join_finish(pending, group);
}

SYMM_API symm_result_t symm_group_shrink(symm_group_t* group, const symm_regroup_options_t* options,
                                         symm_group_t** next) {
  return Enter([&] {
    return Produce(AllHandles().groups, next,
                   [&] { return RunNow(PrepareRegroup(group, Regrouping::kShrink, options)); });
  });
}

SYMM_API symm_result_t symm_group_shrink_start(symm_group_t* group,
                                               const symm_regroup_options_t* options,
                                               symm_pending_join_t** pending) {
  return Enter([&] {
    return Produce(AllHandles().pending_groups, pending,
                   [&] { return Start(PrepareRegroup(group, Regrouping::kShrink, options)); });
  });
}

SYMM_API symm_result_t symm_group_replace(symm_group_t* group,
                                          const symm_regroup_options_t* options,
                                          symm_group_t** next) {
  return Enter([&] {
    return Produce(AllHandles().groups, next,
                   [&] { return RunNow(PrepareRegroup(group, Regrouping::kReplace, options)); });
  });
}

SYMM_API symm_result_t symm_group_replace_start(symm_group_t* group,
                                                const symm_regroup_options_t* options,
                                                symm_pending_join_t** pending) {
  return Enter([&] {
    return Produce(AllHandles().pending_groups, pending,
                   [&] { return Start(PrepareRegroup(group, Regrouping::kReplace, options)); });
  });
}

SYMM_API symm_result_t symm_group_leave(symm_group_t* group) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const auto member, AllHandles().groups.Find(group));
    // The handle lasts while it waits for its collectives, so that another thread can abort them.
    absl::Status left = member->Leave();
    AllHandles().groups.Take(group).IgnoreError();
    return left;
  });
}

SYMM_API symm_result_t symm_group_get_info(symm_group_t* group, symm_group_info_t* info) {
  return WithMember(group, [&](const Member& member) {
    const JoinOptions options = member.options();
    return WriteInfo<symm_group_info_t>(
        {.struct_size = 0,
         .id = member.seat().id.group_id(),
         .generation = member.generation(),
         .rank = member.seat().id.rank(),
         .size = member.seat().size,
         .device = member.seat().device->ordinal,
         .max_blocks = member.shape().max_blocks,
         .scratch_bytes = member.scratch_bytes(),
         .name = member.name().c_str(),
         .pad_bytes = options.pad_bytes,
         .flags = FlagsOf(options),
         .multicast = member.no_multicast().empty() ? 1 : 0,
         .no_multicast = member.no_multicast().c_str(),
         .previous_ranks = member.previous_ranks().data(),
         .shares_devices =
             member.shape().topology != kernels::Topology::kGpuPerRank && member.seat().size > 1
                 ? 1
                 : 0},
        info, 96);
  });
}

SYMM_API symm_result_t symm_group_set_timeout(symm_group_t* group, uint64_t timeout_ms) {
  return WithMember(group, [&](Member& member) {
    if (timeout_ms != SYMM_NO_DEADLINE) SYMM_RETURN_IF_ERROR(CheckTimeout(timeout_ms));
    member.SetTimeout(timeout_ms);
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_group_set_trap_on_failure(symm_group_t* group, int32_t trap) {
  return WithMember(group, [&](Member& member) {
    if (trap != 0 && member.seat().device->is_host()) return HostCannotTrap();
    member.SetTrap(trap != 0);
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_group_set_pad_bytes(symm_group_t* group, uint64_t bytes) {
  return WithMember(group, [&](Member& member) {
    if (bytes == 0 || bytes > kMaxPadBytes || bytes % sizeof(uint64_t) != 0) {
      return Invalid("pad size %d is not valid: use a multiple of 8, from 8 to %d", bytes,
                     kMaxPadBytes);
    }
    member.SetPadBytes(bytes);
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_group_abort(symm_group_t* group) {
  return WithMember(group, [](Member& member) { return member.Abort(); });
}

SYMM_API symm_result_t symm_group_check(symm_group_t* group, int32_t* culprit) {
  return WithMember(group, [&](Member& member) {
    const Verdict verdict = member.Check();
    if (culprit != nullptr) *culprit = verdict.culprit;
    return verdict.status;
  });
}

SYMM_API symm_result_t symm_group_check_ranks(symm_group_t* group, int32_t* culprit) {
  return WithMember(group, [&](Member& member) {
    const Verdict verdict = member.CheckRanks();
    if (culprit != nullptr) *culprit = verdict.culprit;
    return verdict.status;
  });
}

SYMM_API symm_result_t symm_group_has_failed(symm_group_t* group, int32_t* failed) {
  return WithMember(group, [&](const Member& member) {
    SYMM_RETURN_IF_ERROR(CheckNotNull(failed, "the pointer for the result"));
    *failed = member.failed() ? 1 : 0;
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_group_is_idle(symm_group_t* group, int32_t* idle) {
  return WithMember(group, [&](const Member& member) {
    SYMM_RETURN_IF_ERROR(CheckNotNull(idle, "the pointer for the result"));
    *idle = member.Idle() ? 1 : 0;
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_group_order_streams(symm_group_t* group, symm_stream_t leader,
                                                symm_stream_t follower) {
  return WithMember(group, [&](const Member& member) { return member.Follow(follower, leader); });
}

SYMM_API symm_result_t symm_group_synchronize(symm_group_t* group, symm_stream_t stream) {
  return WithMember(group, [&](Member& member) { return member.Synchronize(stream); });
}

}  // extern "C"
}  // namespace symm::client
