#include "daemon/service/metrics_server.h"

#include <absl/time/clock.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <vector>

#include "daemon/rpc/clock.h"
#include "platform/unix_socket.h"

namespace symm::daemon {
namespace {

constexpr size_t kMaxScrapers = 16;
constexpr size_t kMaxRequestBytes = 8192;
constexpr absl::Duration kConnectionTimeout = absl::Seconds(10);
constexpr absl::Duration kMaxPageAge = absl::Seconds(1);
constexpr absl::Duration kAcceptBackoff = absl::Milliseconds(100);

std::shared_ptr<const std::string> Http(const char* status, const std::string& body) {
  return std::make_shared<const std::string>(
      absl::StrFormat("HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                      "Content-Length: %d\r\nAllow: GET\r\nConnection: close\r\n\r\n%s",
                      status, body.size(), body));
}

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(
    int listener, std::function<std::string()> render) {
  UniqueFd stop(eventfd(0, EFD_CLOEXEC));
  if (!stop.valid()) return SystemError(errno, "serve metrics");
  return std::unique_ptr<MetricsServer>(
      new MetricsServer(listener, std::move(render), std::move(stop)));
}

MetricsServer::MetricsServer(int listener, std::function<std::string()> render, UniqueFd stop)
    : listener_(listener), render_(std::move(render)), stop_(std::move(stop)), thread_([this] {
        while (Poll()) continue;
      }) {}

MetricsServer::~MetricsServer() { eventfd_write(stop_.get(), 1); }

bool MetricsServer::Poll() {
  std::vector<pollfd> watched = {{stop_.get(), POLLIN, 0}, {listener_, POLLIN, 0}};
  for (const Scraper& scraper : scrapers_) {
    watched.push_back(
        {scraper.socket.get(), static_cast<int16_t>(scraper.response ? POLLOUT : POLLIN), 0});
  }
  timespec wait{};
  if (!scrapers_.empty()) {
    wait = absl::ToTimespec(std::max(scrapers_.front().deadline - Now(), absl::ZeroDuration()));
  }
  ppoll(watched.data(), watched.size(), scrapers_.empty() ? nullptr : &wait, nullptr);
  if (watched[0].revents != 0) return false;

  auto event = watched.begin() + 2;
  for (auto scraper = scrapers_.begin(); scraper != scrapers_.end(); ++event) {
    const bool open =
        event->revents == 0 || (scraper->response ? Send(*scraper) : Receive(*scraper));
    scraper = open && Now() < scraper->deadline ? std::next(scraper) : scrapers_.erase(scraper);
  }
  if (watched[1].revents != 0) Accept();
  return true;
}

void MetricsServer::Accept() {
  UniqueFd socket(accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket.valid()) {
    // Out of descriptors, it would otherwise spin.
    if (errno != EAGAIN && errno != ECONNABORTED)
      WaitReadable(stop_.get(), absl::Now() + kAcceptBackoff);
    return;
  }
  if (scrapers_.size() == kMaxScrapers) scrapers_.pop_front();
  scrapers_.push_back({std::move(socket), Now() + kConnectionTimeout});
}

bool MetricsServer::Receive(Scraper& scraper) {
  std::array<char, kMaxRequestBytes> bytes{};
  const ssize_t got = recv(scraper.socket.get(), bytes.data(), bytes.size(), 0);
  if (got <= 0) return got < 0 && errno == EAGAIN;
  std::string& request = scraper.request;
  request.append(bytes.data(), got);
  std::erase(request, '\r');
  if (request.size() > kMaxRequestBytes) return false;
  if (request.find("\n\n") != std::string::npos) scraper.response = Answer(request);
  return true;
}

bool MetricsServer::Send(Scraper& scraper) {
  const std::string& response = *scraper.response;
  const ssize_t sent = send(scraper.socket.get(), response.data() + scraper.sent,
                            response.size() - scraper.sent, MSG_NOSIGNAL);
  if (sent < 0) return errno == EAGAIN;
  scraper.sent += sent;
  return scraper.sent < response.size();
}

MetricsServer::Response MetricsServer::Answer(const std::string& request) {
  if (!request.starts_with("GET ")) return Http("405 Method Not Allowed", "Use GET.\n");
  if (!request.starts_with("GET /metrics ") && !request.starts_with("GET /metrics?")) {
    return Http("404 Not Found", "The metrics are at /metrics.\n");
  }
  if (Now() >= page_expiry_) {
    page_ = Http("200 OK", render_());
    page_expiry_ = Now() + kMaxPageAge;
  }
  return page_;
}

}  // namespace symm::daemon
