#pragma once

#include <memory>
#include <string>

#include "platform/status.h"
#include "platform/unique_fd.h"

namespace symm::daemon {

// Sole use of a runtime directory, and its two listening sockets. The directory itself is never
// removed or replaced, since containers may have it mounted.
class RuntimeDir {
 public:
  // Creates the directory if need be. kAlreadyExists if another daemon has it.
  static absl::StatusOr<std::unique_ptr<RuntimeDir>> Claim(const std::string& path);

  RuntimeDir(const RuntimeDir&) = delete;
  RuntimeDir& operator=(const RuntimeDir&) = delete;
  ~RuntimeDir();

  const std::string& path() const { return path_; }
  int channel_listener() const { return channel_listener_.get(); }
  int grpc_listener() const { return grpc_listener_.get(); }

 private:
  RuntimeDir(std::string path, UniqueFd lock) : path_(std::move(path)), lock_(std::move(lock)) {}

  std::string path_;
  UniqueFd lock_;
  UniqueFd channel_listener_;
  UniqueFd grpc_listener_;
};

}  // namespace symm::daemon
