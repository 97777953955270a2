#include "daemon/service/buffer_store.h"

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include <array>
#include <cerrno>

#include "platform/shared_memory.h"
#include "platform/text.h"

namespace symm::daemon {
namespace {

// One page: a write to it is all or nothing, even under SIGKILL. systemd shares the memfd, so a
// change needs no message.
struct RecordPage {
  uint32_t format;  // First in every format.
  uint32_t size;
  std::array<char, 4088> record;
};

std::string MemoryName(uint64_t id) { return absl::StrCat("m", id); }
std::string RecordName(uint64_t id) { return absl::StrCat("r", id); }

absl::Status Write(const UniqueFd& file, const v1::RetainedRecord& record) {
  RecordPage page{record.format(), static_cast<uint32_t>(record.ByteSizeLong()), {}};
  if (!record.SerializeToArray(page.record.data(), sizeof(page.record))) {
    return absl::InternalError("its record is too long");
  }
  if (pwrite(file.get(), &page, sizeof(page), 0) < 0) return SystemError(errno, "write its record");
  return absl::OkStatus();
}

// Empty if it is damaged.
absl::StatusOr<std::optional<v1::RetainedRecord>> Read(const UniqueFd& file) {
  RecordPage page{};
  if (pread(file.get(), &page, sizeof(page), 0) < 0 || page.format == 0) return std::nullopt;
  if (page.format != RetainedBuffers::kFormat) {
    return Error(
        absl::StatusCode::kUnimplemented,
        "systemd holds retained buffers in format %d, and this symmd reads format %d; they "
        "are untouched: run the release that stored them, or give them up with `systemctl "
        "stop symmd`",
        page.format, RetainedBuffers::kFormat);
  }
  v1::RetainedRecord record;
  if (page.size > sizeof(page.record) ||
      !record.ParseFromArray(page.record.data(), static_cast<int>(page.size))) {
    return std::nullopt;
  }
  return record;
}

}  // namespace

absl::Status BufferStore::Restore(Registry& registry, absl::Time now) {
  std::map<std::string, UniqueFd> stored = systemd_.TakeStored();
  // Newest first, in case the removal of an older buffer of the same name was lost.
  std::map<uint64_t, v1::RetainedRecord, std::greater<>> found;
  for (const auto& [name, file] : stored) {
    if (!name.starts_with('r')) continue;
    SYMM_ASSIGN_OR_RETURN(const std::optional<v1::RetainedRecord> record, Read(file));
    if (record.has_value() && name == RecordName(record->id())) found[record->id()] = *record;
  }

  for (const auto& [id, record] : found) {
    const auto memory = stored.find(MemoryName(id));
    if (memory == stored.end()) continue;
    if (const absl::Status status = registry.Restore(record, std::move(memory->second), now);
        !status.ok()) {
      spdlog::warn("cannot restore retained buffer {}: {}", id, std::string(status.message()));
      continue;
    }
    stored.erase(memory);
    records_[id] = std::move(stored.extract(RecordName(id)).mapped());
  }
  for (const auto& [name, descriptor] : stored) {
    spdlog::warn("discarding {} from systemd's store: it is not part of a whole retained buffer",
                 Quote(name));
    systemd_.Remove(name);
  }
  if (!records_.empty()) spdlog::info("retained buffers restored: {}", records_.size());
  return absl::OkStatus();
}

void BufferStore::Keep(const v1::RetainedRecord& record, int descriptor) {
  if (!systemd_.listening()) return;
  const auto known = records_.find(record.id());
  const absl::Status status =
      known == records_.end() ? Add(record, descriptor) : Write(known->second, record);
  if (status.ok()) return;
  spdlog::warn("retained buffer {} (id {}) may not survive a restart: {}",
               Quote(record.buffer().name()), record.id(), std::string(status.message()));
}

absl::Status BufferStore::Add(const v1::RetainedRecord& record, int descriptor) {
  if (2 * (records_.size() + 1) > systemd_.capacity().value_or(SIZE_MAX)) {
    return absl::ResourceExhaustedError("systemd's store is full; raise FileDescriptorStoreMax");
  }
  SYMM_ASSIGN_OR_RETURN(UniqueFd file, CreateSealedMemory("symm-record", sizeof(RecordPage)));
  SYMM_RETURN_IF_ERROR(Write(file, record));
  // The record goes first, so that half a pair pins no memory.
  SYMM_RETURN_IF_ERROR(systemd_.Store(RecordName(record.id()), file.get()));
  records_[record.id()] = std::move(file);
  return systemd_.Store(MemoryName(record.id()), descriptor);
}

void BufferStore::Forget(uint64_t id) {
  if (records_.erase(id) == 0) return;
  systemd_.Remove(MemoryName(id));
  systemd_.Remove(RecordName(id));
}

}  // namespace symm::daemon
