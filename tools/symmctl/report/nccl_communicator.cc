#include "tools/symmctl/report/nccl_communicator.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <stdexcept>

namespace symm::ctl::report {

NcclCommunicator::NcclCommunicator(NcclLibrary library, const Runner& runner)
    : nccl_(std::move(library)), stream_(runner.stream()) {
  const Group& group = runner.group();
  NcclLibrary::UniqueId id{};
  if (group.rank() == 0) Check(nccl_.get_unique_id(&id), "ncclGetUniqueId");
  Check(nccl_.comm_init_rank(&comm_, group.size(), runner.FromFirstRank(id), group.rank()),
        "ncclCommInitRank");
}

NcclCommunicator::~NcclCommunicator() {
  for (void* const window : windows_) nccl_.window_deregister(comm_, window);
  nccl_.comm_destroy(comm_);
  for (void* const data : allocations_) nccl_.mem_free(data);
}

void* NcclCommunicator::AllocateWindow(uint64_t bytes) {
  if (nccl_.window_register == nullptr) return nullptr;
  void* data = nullptr;
  Check(nccl_.mem_alloc(&data, bytes), "ncclMemAlloc");
  allocations_.push_back(data);
  // A communicator that cannot have windows reports success, and gives none.
  void* window = nullptr;
  Check(nccl_.window_register(comm_, data, bytes, &window, NcclLibrary::kSymmetricWindow),
        "ncclCommWindowRegister");
  if (window == nullptr) return nullptr;
  windows_.push_back(window);
  return data;
}

BoundCall NcclCommunicator::Bind(const Workload& work, void* input, void* output) const {
  const auto launch = [this, input, output, operation = work.operation, count = work.count()] {
    constexpr int kType = NcclLibrary::kBfloat16;
    constexpr int kSum = NcclLibrary::kSum;
    if (operation == abi::Operation::kAllReduce) {
      Check(nccl_.all_reduce(input, output, count, kType, kSum, comm_, stream_), "ncclAllReduce");
    } else if (operation == abi::Operation::kReduceScatter) {
      Check(nccl_.reduce_scatter(input, output, count, kType, kSum, comm_, stream_),
            "ncclReduceScatter");
    } else {
      Check(nccl_.all_gather(input, output, count, kType, comm_, stream_), "ncclAllGather");
    }
  };
  return {input, output, launch};
}

void NcclCommunicator::Check(int result, const char* function) const {
  if (result == 0) return;
  std::string message = absl::StrCat(function, ": ", nccl_.get_error_string(result));
  const char* const cause = nccl_.get_last_error == nullptr ? "" : nccl_.get_last_error(nullptr);
  if (*cause != '\0') absl::StrAppend(&message, ": ", absl::StripAsciiWhitespace(cause));
  throw std::runtime_error(message);
}

}  // namespace symm::ctl::report
