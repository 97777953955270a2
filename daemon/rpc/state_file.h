#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "daemon/core/registry.h"
#include "platform/file_id.h"

namespace symm::daemon {

// `symmd.state`: the IDs given out, and which clients are alive. The next daemon reads it, to tell
// a rank that has yet to reconnect from one that died in between. It is mapped, so SIGKILL loses
// nothing; a reboot ends the clients too. Not thread-safe, but the counters are the registry's.
class StateFile {
 public:
  static constexpr uint32_t kFormat = 1;
  static constexpr const char* kFileName = "symmd.state";

  // The caller has the directory's lock. A file of another format is refused, and left as it is.
  static absl::StatusOr<std::unique_ptr<StateFile>> Open(const std::string& directory);
  StateFile(const StateFile&) = delete;
  StateFile& operator=(const StateFile&) = delete;
  ~StateFile();

  SavedState saved() const;
  // A pidfd for each of the earlier daemon's clients that may still be alive.
  std::map<Process, UniqueFd> TakeAbsent() { return std::exchange(absent_, {}); }

  void Note(const Process& process, pid_t pid);
  void Forget(const Process& process);
  // None for pid 0, which stands for any process that the daemon cannot see.
  std::vector<Process> ClientsOf(uid_t uid, pid_t pid) const;

  // For a directory that may be cleaned: if no group has had an ID, starts them beyond those that
  // a daemon before this one can have given out.
  void AvoidEarlierIds();
  // Whether its file is still in the directory.
  bool in_place() const { return file_id_.IsAt(path_); }
  // Writes the file again. The counters must not change meanwhile.
  absl::Status Restore();

 private:
  struct File;

  StateFile(File* file, std::string path, FileId id)
      : file_(file), path_(std::move(path)), file_id_(id) {}
  void TakeOver();

  File* file_;
  std::string path_;
  FileId file_id_;
  std::map<Process, size_t> slots_;
  std::vector<size_t> free_slots_;
  std::map<Process, UniqueFd> absent_;
};

}  // namespace symm::daemon
