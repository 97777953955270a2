#pragma once

#include <array>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "daemon/rpc/grpc/call_limits.h"

namespace symm::daemon {

// Follows the HTTP/2 frame headers of one connection (RFC 9113, 4.1), to bound what gRPC holds for
// calls that it has not yet shown to the daemon: those whose request never ends, above all.
class StreamMeter {
 public:
  StreamMeter(const CallLimits& limits, uid_t uid) : limits_(limits), uid_(uid) {}

  // The bytes may be cut anywhere. After an error, the connection must be closed.
  absl::Status FromClient(std::string_view bytes);
  void FromServer(std::string_view bytes);

 private:
  struct Frame {
    uint32_t length;
    uint8_t type;
    uint8_t flags;
    uint32_t stream;
  };

  class Scanner {
   public:
    explicit Scanner(size_t preface) : skip_(preface) {}
    // Consumes `bytes` up to the end of the next frame's header.
    std::optional<Frame> Next(std::string_view& bytes);

   private:
    size_t skip_;
    std::array<uint8_t, 9> header_{};
    size_t filled_ = 0;
  };

  struct Stream {
    std::vector<Charge> charges;
    uint64_t bytes = 0;
    uint64_t charged_bytes = 0;
  };

  absl::Status Count(const Frame& frame);
  absl::Status Take(const Allowance& allowance, uint64_t amount, Stream& stream) const;

  const CallLimits& limits_;
  uid_t uid_;
  Scanner client_{std::string_view("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").size()};
  Scanner server_{0};
  std::map<uint32_t, Stream> open_;
  uint32_t last_stream_ = 0;
  uint64_t block_bytes_ = 0;  // Of the last frame and its continuations.
};

}  // namespace symm::daemon
