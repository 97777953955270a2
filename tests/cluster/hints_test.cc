#include "daemon/cluster/etcd/hints.h"

#include <gmock/gmock.h>

namespace symm::daemon {
namespace {

// Which of these gRPC says depends on timing, so a real etcd cannot be made to show each.
TEST(Hints, TakeEveryWayOfHangingUpForAFaultInTls) {
  const auto failure = [](const std::string& words) {
    return absl::UnavailableError("failed to connect to all addresses; last error: " + words);
  };
  for (const char* words : {"Socket closed", "Transport closed", "Endpoint read failed",
                            "Secure read failed", "Handshake write failed", "Unwrap failed",
                            "recvmsg:Connection reset by peer", "Broken pipe"}) {
    EXPECT_THAT(HintFor(failure(words), true), ::testing::HasSubstr("etcd-cert")) << words;
    EXPECT_THAT(HintFor(failure(words), false), ::testing::HasSubstr("https://")) << words;
  }
  EXPECT_STREQ(HintFor(failure("Connection refused"), true), "");
}

}  // namespace
}  // namespace symm::daemon
