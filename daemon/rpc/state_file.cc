#include "daemon/rpc/state_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>

#include "daemon/rpc/clock.h"
#include "platform/process.h"
#include "platform/random.h"
#include "platform/text.h"

namespace symm::daemon {
namespace {

using Magic = std::array<char, 8>;
constexpr Magic kMagic = {'s', 'y', 'm', 'm', 's', 't', 'a', 't'};

// The same in every format.
struct Preamble {
  Magic magic;
  uint32_t format;
  uint32_t unused;
};

uint64_t PidNamespace() {
  struct stat link{};
  return stat("/proc/self/ns/pid", &link) == 0 ? link.st_ino : 0;
}

}  // namespace

struct StateFile::File {
  struct Entry {
    uint64_t instance;  // 0 for none. Written last.
    uint32_t uid;
    int32_t pid;  // 0 if the daemon cannot see it.
  };

  Preamble preamble;
  uint64_t id;  // 0 once a live client may be missing.
  uint64_t pid_namespace;
  Counters counters;
  std::array<Entry, 16'384> entries;
};

absl::StatusOr<std::unique_ptr<StateFile>> StateFile::Open(const std::string& directory) {
  const std::string path = directory + "/" + kFileName;
  const std::string what = "use " + Quote(path);
  const UniqueFd fd(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  Preamble found{};
  if (!fd.valid() || pread(fd.get(), &found, sizeof(found), 0) < 0) return SystemError(errno, what);
  constexpr const char* kAdvice =
      "running jobs survive its removal, but a rank that dies before it "
      "reconnects is then found only by the deadline";
  if (found.magic != Magic() && found.magic != kMagic) {
    return Invalid("%s is not symmd's state; %s", Quote(path), kAdvice);
  }
  if (found.magic == kMagic && found.format != kFormat) {
    return Error(absl::StatusCode::kUnimplemented,
                 "%s has format %d, and this symmd reads format %d; run the release that wrote it, "
                 "or remove it: %s",
                 Quote(path), found.format, kFormat, kAdvice);
  }
  // Allocated now, since a full disk would otherwise show as SIGBUS.
  const off_t bytes = lseek(fd.get(), 0, SEEK_END);
  if (const int error = posix_fallocate(fd.get(), 0, sizeof(File))) return SystemError(error, what);
  void* data = mmap(nullptr, sizeof(File), PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
  if (data == MAP_FAILED) return SystemError(errno, what);
  std::unique_ptr<StateFile> state_file(
      new StateFile(static_cast<File*>(data), path, FileId::Of(fd.get())));
  state_file->file_->preamble = {kMagic, kFormat, 0};
  if (bytes != sizeof(File)) state_file->file_->id = 0;
  state_file->TakeOver();
  return state_file;
}

StateFile::~StateFile() { munmap(file_, sizeof(File)); }

// A pid that has been reused only makes its client seem alive for longer.
void StateFile::TakeOver() {
  const bool same_pids = file_->pid_namespace == PidNamespace();
  if (!same_pids) file_->id = 0;
  for (size_t slot = file_->entries.size(); slot-- > 0;) {
    File::Entry& entry = file_->entries[slot];
    UniqueFd process;
    if (entry.instance != 0 && same_pids) {
      process = OpenPidFd(entry.pid);
      if (!process.valid() && errno != ESRCH) file_->id = 0;
    }
    if (process.valid() && slots_.emplace(Process{entry.uid, entry.instance}, slot).second) {
      absent_.emplace(Process{entry.uid, entry.instance}, std::move(process));
    } else {
      if (entry.instance != 0) entry.instance = 0;
      free_slots_.push_back(slot);
    }
  }
  file_->pid_namespace = PidNamespace();
  if (file_->id == 0) file_->id = RandomKey();
}

SavedState StateFile::saved() const {
  SavedState saved{.id = file_->id, .counters = &file_->counters};
  for (const auto& [process, pidfd] : absent_) saved.absent.insert(process);
  return saved;
}

void StateFile::Note(const Process& process, pid_t pid) {
  if (slots_.contains(process)) return;
  if (free_slots_.empty()) {
    file_->id = 0;
    return;
  }
  File::Entry& entry = file_->entries[slots_[process] = free_slots_.back()];
  free_slots_.pop_back();
  entry.uid = process.uid;
  entry.pid = pid;
  __atomic_store_n(&entry.instance, process.instance, __ATOMIC_RELEASE);
}

std::vector<Process> StateFile::ClientsOf(uid_t uid, pid_t pid) const {
  std::vector<Process> clients;
  for (const auto& [process, slot] : slots_) {
    if (pid != 0 && process.uid == uid && file_->entries[slot].pid == pid)
      clients.push_back(process);
  }
  return clients;
}

// No daemon keeps up a group a millisecond.
void StateFile::AvoidEarlierIds() {
  if (file_->counters.group == 0) file_->counters.group = absl::ToUnixMillis(Now());
}

// The new file takes the old one's address, which the registry has.
absl::Status StateFile::Restore() {
  unlink(path_.c_str());
  const UniqueFd fd(open(path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  errno = ENOSPC;  // For a write that is cut short.
  if (!fd.valid() || write(fd.get(), file_, sizeof(File)) != sizeof(File) ||
      mmap(file_, sizeof(File), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd.get(), 0) ==
          MAP_FAILED) {
    const int error = errno;
    return SystemError(error, "write " + Quote(path_));
  }
  file_id_ = FileId::Of(fd.get());
  return absl::OkStatus();
}

void StateFile::Forget(const Process& process) {
  if (const auto slot = slots_.extract(process)) {
    file_->entries[slot.mapped()].instance = 0;
    free_slots_.push_back(slot.mapped());
  }
}

}  // namespace symm::daemon
