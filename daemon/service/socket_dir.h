#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "platform/file_id.h"
#include "platform/status.h"
#include "platform/unique_fd.h"

namespace symm::daemon {

// Sole use of a directory, and the sockets that listen in it. The directory itself is never removed
// or replaced, since containers may have it mounted.
class SocketDir {
 public:
  enum class Access : uint8_t {
    kShared,   // Whoever can enter it may connect.
    kGuarded,  // Only its owner may connect, and nobody else may write to it.
    kPrivate,  // Only this user may enter it.
  };

  // Creates the directory if need be. kAlreadyExists if another daemon has it.
  static absl::StatusOr<std::unique_ptr<SocketDir>> Claim(const std::filesystem::path& path,
                                                          Access access);

  SocketDir(const SocketDir&) = delete;
  SocketDir& operator=(const SocketDir&) = delete;
  // Removes the sockets that it made, unless they have been replaced.
  ~SocketDir();

  const std::string& path() const { return path_; }

  // Each returns a listener that this object owns.
  absl::StatusOr<int> Listen(const char* name, int type);
  // For a socket that systemd made here, and will pass to the next daemon too.
  absl::StatusOr<int> Adopt(UniqueFd socket, const char* name, int type);

  // A client learns the daemon's pid from its socket, so call this in a process that has forked.
  void OwnListeners() const;
  // Shows clients that the directory has a daemon, and cleaners that it is in use.
  void Touch() const;
  // Whether the lock, and the sockets that it made, are still there.
  bool in_place() const;
  // Makes again what has been removed. Listeners keep their numbers. kAlreadyExists if another
  // daemon has taken the directory.
  absl::Status Restore();

 private:
  struct Made {
    const char* name;
    int type;
    UniqueFd socket;
    FileId file;
  };

  SocketDir(std::string path, Access access, UniqueFd lock)
      : path_(std::move(path)), access_(access), lock_(std::move(lock)) {}

  std::string PathOf(const char* name) const { return path_ + "/" + name; }
  absl::StatusOr<Made> Make(const char* name, int type) const;

  std::string path_;
  Access access_;
  UniqueFd lock_;
  std::vector<UniqueFd> adopted_;
  std::vector<Made> made_;
};

}  // namespace symm::daemon
