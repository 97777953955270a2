#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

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
  // Removes the sockets that it made.
  ~SocketDir();

  const std::string& path() const { return path_; }

  // Each returns a listener that this object owns.
  absl::StatusOr<int> Listen(const char* name, int type);
  // For a socket that systemd made here, and will pass to the next daemon too.
  absl::StatusOr<int> Adopt(UniqueFd socket, const char* name, int type);

 private:
  SocketDir(std::string path, Access access, UniqueFd lock)
      : path_(std::move(path)), access_(access), lock_(std::move(lock)) {}

  std::string path_;
  Access access_;
  UniqueFd lock_;
  std::vector<UniqueFd> listeners_;
  std::vector<std::string> made_;
};

}  // namespace symm::daemon
