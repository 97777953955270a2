#pragma once

#include <absl/time/time.h>

#include <functional>
#include <list>
#include <memory>
#include <string>

#include "daemon/rpc/listener_thread.h"

namespace symm::daemon {

// Answers `GET /metrics` on a thread of its own, which sleeps while nobody is connected. A scraper
// gets one request, a bounded time and a bounded buffer; a newcomer displaces the oldest. The page
// is rendered at most once a second, however often it is asked for.
//
// prometheus-cpp's server gives each connection one of a few threads until it times out, so idle
// ones shut scrapers out. Nor can it take a socket that was bound before the daemon detached.
class MetricsServer {
 public:
  explicit MetricsServer(std::function<std::string()> render) : render_(std::move(render)) {}

  // `listener` is non-blocking, and must outlive the server.
  absl::Status Start(int listener);

 private:
  using Response = std::shared_ptr<const std::string>;

  struct Scraper {
    UniqueFd socket;
    absl::Time deadline;
    std::string request = {};
    Response response = nullptr;  // Null until the request is whole.
    size_t sent = 0;
  };
  using Handle = std::list<Scraper>::iterator;

  void Adopt(UniqueFd socket);
  void Drop(Handle scraper);
  // Returns when to call again.
  absl::Time Expire(absl::Time now);
  // Each returns false when there is no more to do.
  bool Receive(Scraper& scraper);
  static bool Send(Scraper& scraper);
  Response Answer(const std::string& request);

  const std::function<std::string()> render_;
  std::list<Scraper> scrapers_;  // Oldest first.
  Response page_;
  absl::Time page_expiry_ = absl::InfinitePast();
  ListenerThread thread_;
};

}  // namespace symm::daemon
