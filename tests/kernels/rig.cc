#include "tests/kernels/rig.h"

#include "tests/support/matchers.h"

namespace symm::test {

using kernels::Topology;

Rig::Rig(int device, int ranks, size_t max_bytes, uint32_t max_blocks)
    : device_(*Must(client::Device::Open(device))),
      // Host rigs follow the GPU's table too, which is how CI sees its choices.
      shape_(kernels::ShapeFor(Topology::kSharedGpu, ranks,
                               device_.is_host() ? 1000 : device_.processors, ranks, max_blocks)) {
  const kernels::ScratchLayout layout = kernels::Planner::LayoutFor(shape_);
  const uint64_t room = (Case::Room(max_bytes) + 511) / 512 * 512;
  stride_ = layout.bytes + (2 * room);
  memory_ = Must(device_.memory->Create(stride_ * ranks));
  for (int rank = 0; rank < ranks; ++rank) {
    scratch_.push_back(memory_->address() + (stride_ * rank));
    inputs_.push_back(scratch_.back() + layout.bytes);
    outputs_.push_back(inputs_.back() + room);
    if (!device_.is_host()) Must(device_.memory->Zero(scratch_.back(), layout.staging_offset));
  }
  for (int rank = 0; rank < ranks; ++rank) {
    const UniqueFd fd = Must(CreateSealedMemory("status", abi::kStatusPageBytes));
    const auto mapping =
        std::make_shared<SharedMapping>(Must(SharedMapping::Map(fd.get(), abi::kStatusPageBytes)));
    const auto queue = Must(device_.executor->OpenQueue(mapping, shape_.max_blocks));
    ranks_.push_back(
        {mapping, queue, Must(device_.executor->CreateStream()),
         kernels::Planner(
             {.shape = shape_, .rank = rank, .scratch = scratch_, .status = queue->status()})});
    abi::StoreWord(page(rank).timeout_ns, 30'000'000'000);
  }
}

Rig::~Rig() {
  for (int rank = 0; rank < size(); ++rank) abi::StoreWord(page(rank).abort, 1);
  for (const Rank& rank : ranks_) {
    rank.queue->Close();
    device_.executor->DestroyStream(rank.stream).IgnoreError();
  }
}

abi::StatusPage& Rig::page(int rank) const {
  return *static_cast<abi::StatusPage*>(ranks_[rank].page->data());
}

int Rig::OwnerOf(const void* address) const {
  const uint64_t owner = (reinterpret_cast<uint64_t>(address) - memory_->address()) / stride_;
  return owner < ranks_.size() ? static_cast<int>(owner) : -1;
}

kernels::AllReduceRequest Rig::Request(int rank, const Case& call) const {
  const auto operand = [&](bool is_input, size_t offset) {
    const std::vector<uint64_t>& table = is_input ? inputs_ : outputs_;
    kernels::Operand made{.address = reinterpret_cast<std::byte*>(table[rank] + offset)};
    if (call.on_windows) made = {made.address, table, {is_input ? 1U : 2U, offset}};
    return made;
  };
  return {.input = operand(true, call.InputOffset(rank)),
          .output = operand(call.in_place, call.OutputOffset(rank)),
          .count = call.count,
          .type = static_cast<abi::DataType>(call.type),
          .algorithm = static_cast<abi::Algorithm>(call.algorithm),
          .blocks = call.blocks};
}

void Rig::Load(const Case& call) const {
  for (int rank = 0; rank < size(); ++rank) {
    Must(device_.memory->Write(inputs_[rank], call.InputImage(rank)));
    Must(device_.memory->Write(outputs_[rank], call.BlankImage()));
  }
}

void Rig::Launch(int rank, const kernels::Launch& launch) const {
  Must(ranks_[rank].queue->Launch(launch, ranks_[rank].stream));
}

void Rig::Synchronize() const {
  for (const Rank& rank : ranks_) Must(device_.executor->Synchronize(rank.stream));
}

Bytes Rig::Read(uint64_t address, size_t bytes) const {
  Bytes copy(bytes);
  Must(device_.executor->Copy(copy.data(), reinterpret_cast<void*>(address), bytes, nullptr));
  Must(device_.executor->Synchronize(nullptr));
  return copy;
}

std::string Rig::Verify(const Case& call) const {
  Synchronize();
  const size_t room = Case::Room(call.bytes());
  for (int rank = 0; rank < size(); ++rank) {
    std::string problem =
        Difference(call.type, Read((call.in_place ? inputs_ : outputs_)[rank], room),
                   call.ExpectedImage(rank, size()));
    if (!call.in_place && Read(inputs_[rank], room) != call.InputImage(rank)) {
      problem += "; the input changed";
    }
    if (page(rank).failure.cause != abi::Cause::kNone) problem += "; the call failed";
    if (!problem.empty()) {
      return absl::StrFormat("rank %d of %d, %s: %s", rank, size(), call.Describe(), problem);
    }
  }
  return "";
}

std::string Rig::Run(const Case& call) const {
  Load(call);
  for (int rank = 0; rank < size(); ++rank) Launch(rank, Plan(rank, call));
  return Verify(call);
}

void Rig::SetCounters(uint64_t sequence, kernels::BlockCounters counters) const {
  const std::vector sequences(kernels::kMaxBlocks, sequence);
  const std::vector all_counters(kernels::kMaxBlocks, counters);
  for (const uint64_t base : scratch_) {
    Must(device_.memory->Write(base + offsetof(kernels::Control, sequence),
                               std::as_bytes(std::span(sequences))));
    Must(device_.memory->Write(base + offsetof(kernels::Control, counters),
                               std::as_bytes(std::span(all_counters))));
  }
}

}  // namespace symm::test
