#include "daemon/service/metrics/metrics_server.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>

namespace symm::daemon {
namespace {

constexpr size_t kMaxScrapers = 16;
constexpr size_t kMaxRequestBytes = 8192;
constexpr absl::Duration kConnectionTimeout = absl::Seconds(10);
constexpr absl::Duration kMaxPageAge = absl::Seconds(1);

std::shared_ptr<const std::string> Http(const char* status, const std::string& body) {
  return std::make_shared<const std::string>(
      absl::StrFormat("HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                      "Content-Length: %d\r\nAllow: GET\r\nConnection: close\r\n\r\n%s",
                      status, body.size(), body));
}

}  // namespace

absl::Status MetricsServer::Start(int listener) {
  return thread_.Start(listener, std::bind_front(&MetricsServer::Adopt, this),
                       std::bind_front(&MetricsServer::Expire, this));
}

void MetricsServer::Adopt(UniqueFd socket) {
  if (scrapers_.size() == kMaxScrapers) Drop(scrapers_.begin());
  const auto scraper =
      scrapers_.insert(scrapers_.end(), {std::move(socket), Now() + kConnectionTimeout});
  const auto on_ready = [this, scraper] {
    if (!(scraper->response ? Send(*scraper) : Receive(*scraper))) Drop(scraper);
  };
  if (!thread_.loop().Watch(scraper->socket.get(), on_ready).ok()) Drop(scraper);
}

void MetricsServer::Drop(Handle scraper) {
  thread_.loop().Unwatch(scraper->socket.get());
  scrapers_.erase(scraper);
}

absl::Time MetricsServer::Expire(absl::Time now) {
  while (!scrapers_.empty() && now >= scrapers_.front().deadline) Drop(scrapers_.begin());
  return scrapers_.empty() ? absl::InfiniteFuture() : scrapers_.front().deadline;
}

bool MetricsServer::Receive(Scraper& scraper) {
  std::array<char, kMaxRequestBytes> bytes{};
  const ssize_t got = recv(scraper.socket.get(), bytes.data(), bytes.size(), 0);
  if (got <= 0) return got < 0 && errno == EAGAIN;
  std::string& request = scraper.request;
  request.append(bytes.data(), got);
  std::erase(request, '\r');
  if (request.size() > kMaxRequestBytes) return false;
  if (request.find("\n\n") == std::string::npos) return true;
  scraper.response = Answer(request);
  thread_.loop().Await(scraper.socket.get(), /*input=*/false, /*room=*/true);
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
