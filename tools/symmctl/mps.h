#pragma once

#include <map>
#include <memory>
#include <string>

#include "platform/status.h"

namespace symm::ctl {

// A private CUDA MPS server, under which ranks that share a GPU run at once instead of in turns.
// It changes none of the GPU's settings.
class MpsServer {
 public:
  static absl::StatusOr<std::unique_ptr<MpsServer>> Start();

  MpsServer(const MpsServer&) = delete;
  MpsServer& operator=(const MpsServer&) = delete;
  // Quits the server. Its clients must have exited.
  ~MpsServer();

  // What a client needs to reach it.
  std::map<std::string, std::string> Environment() const;

 private:
  explicit MpsServer(std::string directory) : directory_(std::move(directory)) {}

  absl::Status Control(bool start) const;

  std::string directory_;
  bool running_ = false;
};

}  // namespace symm::ctl
