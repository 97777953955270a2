#pragma once

#include <absl/time/time.h>

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <thread>

#include "platform/status.h"
#include "platform/unique_fd.h"

namespace symm::daemon {

// Answers `GET /metrics` on a thread of its own, which sleeps while nobody is connected. A scraper
// gets one request, a bounded time and a bounded buffer; a newcomer displaces the oldest. The page
// is rendered at most once a second, however often it is asked for.
//
// prometheus-cpp's server gives each connection one of a few threads until it times out, so idle
// ones shut scrapers out. Nor can it take a socket that was bound before the daemon detached.
class MetricsServer {
 public:
  // `listener` is non-blocking, and must outlive the server.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(int listener,
                                                              std::function<std::string()> render);
  MetricsServer(const MetricsServer&) = delete;
  MetricsServer& operator=(const MetricsServer&) = delete;
  ~MetricsServer();

 private:
  using Response = std::shared_ptr<const std::string>;

  struct Scraper {
    UniqueFd socket;
    absl::Time deadline;
    std::string request = {};
    Response response = nullptr;  // Null until the request is whole.
    size_t sent = 0;
  };

  MetricsServer(int listener, std::function<std::string()> render, UniqueFd stop);

  // Each returns false when there is no more to do.
  bool Poll();
  bool Receive(Scraper& scraper);
  static bool Send(Scraper& scraper);

  void Accept();
  Response Answer(const std::string& request);

  const int listener_;
  const std::function<std::string()> render_;
  const UniqueFd stop_;
  std::list<Scraper> scrapers_;  // Oldest first.
  Response page_;
  absl::Time page_expiry_ = absl::InfinitePast();
  std::jthread thread_;
};

}  // namespace symm::daemon
