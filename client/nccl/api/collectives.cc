// The entry points that move data, and those for reductions.

#include <cstring>
#include <symm/elements.hpp>

#include "client/nccl/api/entries.h"
#include "client/nccl/communicator/process.h"
#include "client/nccl/launch/batch.h"

namespace symm::nccl {
namespace {

struct Element {
  symm_dtype_t type;
  size_t bytes;
};

// These two are indexed by NCCL's enums.
constexpr symm_dtype_t kTypeOfNccl[] = {
    SYMM_INT8,    SYMM_UINT8,   SYMM_INT32,   SYMM_UINT32,   SYMM_INT64,       SYMM_UINT64,
    SYMM_FLOAT16, SYMM_FLOAT32, SYMM_FLOAT64, SYMM_BFLOAT16, SYMM_FLOAT8_E4M3, SYMM_FLOAT8_E5M2};
constexpr symm_reduction_t kReductions[] = {SYMM_SUM, SYMM_PRODUCT, SYMM_MAX, SYMM_MIN,
                                            SYMM_AVERAGE};

Element ElementOf(int type) {
  Require(type >= 0 && type < std::ssize(kTypeOfNccl), "type %d is not known: use 0 to %d", type,
          std::size(kTypeOfNccl) - 1);
  return {kTypeOfNccl[type], ElementTypeOf(DataType{kTypeOfNccl[type]}).bytes};
}

void ReadReduction(int op, NcclCall& call) {
  if (op >= 0 && op < std::ssize(kReductions)) {
    const bool wraps = kReductions[op] == SYMM_AVERAGE && call.type >= SYMM_INT8;
    call.reduction = wraps ? SYMM_WRAPPING_AVERAGE : kReductions[op];
    return;
  }
  const Weight weight = call.communicator->FindWeight(op);
  Require(weight.type == call.type, "reduction %d was made for another type", op);
  call.reduction = SYMM_WEIGHTED_SUM;
  call.weight = weight;
}

// symm checks these too, but only at the launch, when part of a group may have gone.
void CheckBuffers(const NcclCall& call) {
  using enum Kind;
  const bool root = call.peer_or_root == call.communicator->info().rank;
  const bool reads =
      call.kind != kReceive && (root || (call.kind != kBroadcast && call.kind != kScatter));
  const bool writes =
      call.kind != kSend && (root || (call.kind != kReduce && call.kind != kGather));
  Require(!reads || call.input != nullptr, "the send buffer is NULL");
  Require(!writes || call.output != nullptr, "the receive buffer is NULL");
}

NcclResult Issue(NcclCall call, const void* comm, size_t count, int type, int op,
                 const void* config) {
  call.communicator = FindCommunicator(comm);
  call.communicator->CheckOpen();
  const int size = call.communicator->info().size;
  Require(call.peer_or_root >= 0 && call.peer_or_root < size, "%s %d is out of range: use 0 to %d",
          call.transfers() ? "peer" : "root", call.peer_or_root, size - 1);
  const Element element = ElementOf(type);
  Require(count <= SIZE_MAX / element.bytes / size, "count %d is too large", count);
  call.count = call.bytes = count * element.bytes;
  if (call.reduces()) {
    call.count = count;
    call.type = element.type;
    ReadReduction(op, call);
  }
  call.config = ReadCallConfig(config);
  // In NCCL an empty collective involves no other rank, so a program may make it on only some. An
  // empty message is still matched, and programs order their ranks by one.
  if (count == 0 && !call.transfers()) return kNcclSuccess;
  if (count != 0) CheckBuffers(call);
  return Batch::OfThisThread().Add(std::move(call));
}

}  // namespace

NcclResult AllReduce(SYMM_NCCL_REDUCTION, SYMM_NCCL_WHERE, const void* config) {
  return Issue({Kind::kAllReduce, in, out, 0, stream}, comm, count, type, op, config);
}

NcclResult ReduceScatter(SYMM_NCCL_REDUCTION, SYMM_NCCL_WHERE, const void* config) {
  return Issue({Kind::kReduceScatter, in, out, 0, stream}, comm, count, type, op, config);
}

NcclResult Reduce(SYMM_NCCL_REDUCTION, int root, SYMM_NCCL_WHERE, const void* config) {
  return Issue({Kind::kReduce, in, out, root, stream}, comm, count, type, op, config);
}

NcclResult AllGather(SYMM_NCCL_MOVE, SYMM_NCCL_WHERE, const void* config) {
  return Issue({Kind::kAllGather, in, out, 0, stream}, comm, count, type, 0, config);
}

NcclResult AlltoAll(SYMM_NCCL_MOVE, SYMM_NCCL_WHERE, const void* config) {
  return Issue({Kind::kAllToAll, in, out, 0, stream}, comm, count, type, 0, config);
}

NcclResult Broadcast(SYMM_NCCL_MOVE, int root, SYMM_NCCL_WHERE, const void* config) {
  return Issue({Kind::kBroadcast, in, out, root, stream}, comm, count, type, 0, config);
}

NcclResult Bcast(void* data, size_t count, int type, int root, SYMM_NCCL_WHERE) {
  return Broadcast(data, data, count, type, root, comm, stream, nullptr);
}

NcclResult Gather(SYMM_NCCL_MOVE, int root, SYMM_NCCL_WHERE, const void* config) {
  return Issue({Kind::kGather, in, out, root, stream}, comm, count, type, 0, config);
}

NcclResult Scatter(SYMM_NCCL_MOVE, int root, SYMM_NCCL_WHERE, const void* config) {
  return Issue({Kind::kScatter, in, out, root, stream}, comm, count, type, 0, config);
}

NcclResult Send(const void* in, size_t count, int type, int peer, SYMM_NCCL_WHERE) {
  return Issue({Kind::kSend, in, nullptr, peer, stream}, comm, count, type, 0, nullptr);
}

NcclResult Recv(void* out, size_t count, int type, int peer, SYMM_NCCL_WHERE) {
  return Issue({Kind::kReceive, nullptr, out, peer, stream}, comm, count, type, 0, nullptr);
}

NcclResult RedOpCreatePreMulSum(int* op, const void* scalar, int type, int residence, void* comm) {
  constexpr int kOnDevice = 0;
  constexpr int kOnHost = 1;
  const auto communicator = FindCommunicator(comm);
  const Element element = ElementOf(type);
  int& made = Out(op);
  Require(scalar != nullptr, "the scalar is NULL");
  Require(residence == kOnDevice || residence == kOnHost,
          "residence %d is not known: use ncclScalarDevice or ncclScalarHostImmediate", residence);
  Weight weight{element.type, residence == kOnDevice ? scalar : nullptr, 0};
  if (residence == kOnHost) std::memcpy(&weight.bits, scalar, element.bytes);
  made = communicator->AddWeight(weight);
  return kNcclSuccess;
}

NcclResult RedOpDestroy(int op, void* comm) {
  FindCommunicator(comm)->RemoveWeight(op);
  return kNcclSuccess;
}

}  // namespace symm::nccl
