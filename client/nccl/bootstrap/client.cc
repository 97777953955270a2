#include "client/nccl/bootstrap/client.h"

#include <poll.h>

#include <cstring>

#include "platform/environment.h"
#include "platform/text.h"

namespace symm::nccl {

void BootstrapClient::Post(Request request, const std::string& record) {
  request.secret = server_.secret;
  request.record_bytes = static_cast<uint32_t>(std::min<size_t>(record.size(), kMostRecordBytes));
  size_ = request.size;
  posted_ = BytesOf(request) + record.substr(0, request.record_bytes);
  unsent_ += posted_;
}

void BootstrapClient::Connect() {
  if (server_.empty()) {
    throw Unreachable(kNcclSystemError,
                      absl::StrFormat("the ranks have no address to meet at: check %s and %s where "
                                      "the ID was made",
                                      env::kNcclSocketInterface, env::kNcclCommId));
  }
  UniqueFd fd(socket(server_.raw()->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd.valid() ||
      (connect(fd.get(), server_.raw(), server_.length()) != 0 && errno != EINPROGRESS)) {
    Lose(std::strerror(errno));
  }
  socket_.emplace(std::move(fd));
  unsent_ = posted_;
  received_.clear();
}

std::optional<BootstrapClient::Records> BootstrapClient::Poll(std::chrono::milliseconds wait) {
  if (!socket_.has_value()) Connect();
  const int fd = socket_.has_value() ? socket_->fd.get() : -1;
  while (true) {
    pollfd watched{fd, static_cast<int16_t>(unsent_.empty() ? POLLIN : POLLIN | POLLOUT), 0};
    if (poll(&watched, 1, static_cast<int>(wait.count())) <= 0) return std::nullopt;
    char chunk[16384];
    const bool sends = watched.revents == POLLOUT;
    const ssize_t count = sends ? send(fd, unsent_.data(), unsent_.size(), MSG_NOSIGNAL)
                                : recv(fd, chunk, sizeof(chunk), 0);
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (count <= 0) Lose(count == 0 ? "it hung up" : std::strerror(errno));
    if (sends) {
      unsent_.erase(0, count);
    } else {
      received_.append(chunk, count);
      if (std::optional<Records> records = Parse()) return records;
    }
  }
}

std::optional<BootstrapClient::Records> BootstrapClient::Parse() {
  constexpr const char* kForeign = "something else answers there";
  std::string_view rest = received_;
  Answer answer;
  if (!Consume(rest, answer)) return std::nullopt;
  if (answer.inverted_secret != ~server_.secret || answer.result > kNcclTimeout ||
      answer.bytes > size_ * (sizeof(uint32_t) + kMostRecordBytes)) {
    Lose(kForeign);
  }
  if (rest.size() < answer.bytes) return std::nullopt;
  if (answer.result != kNcclSuccess)
    throw Failure(static_cast<NcclResult>(answer.result), Printable(rest));
  Records records;
  for (uint32_t bytes = 0; Consume(rest, bytes) && bytes <= rest.size(); rest.remove_prefix(bytes))
    records.emplace_back(rest.substr(0, bytes));
  if (std::ssize(records) != size_) Lose(kForeign);
  return records;
}

void BootstrapClient::Lose(const std::string& cause) {
  socket_.reset();
  throw Unreachable(
      kNcclRemoteError,
      absl::StrFormat("cannot reach the process at which the ranks meet, on %s: %s; it must be "
                      "running, and its %s must name an interface that every rank can reach",
                      server_.ToString(), cause, env::kNcclSocketInterface));
}

}  // namespace symm::nccl
