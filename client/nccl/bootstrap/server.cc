#include "client/nccl/bootstrap/server.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstring>
#include <ranges>
#include <vector>

#include "client/nccl/communicator/errors.h"

namespace symm::nccl {
namespace {

// Connections that have yet to show the secret. The oldest makes way for the next.
constexpr int kMostStrangers = 32;
// The kernel keeps a silent connection to itself for this long. So a rank's is accepted with its
// request, and is not mistaken for a stranger's when a large job arrives at once.
constexpr int kSecondsToSpeak = 60;
constexpr timeval kTimeToTakeAnswer{.tv_sec = 60, .tv_usec = 0};
constexpr size_t kConnectionsOfLargeJob = 128;

// Hangs up on whoever does not take it all.
void SendWhole(int socket, std::string_view bytes) {
  setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &kTimeToTakeAnswer, sizeof(kTimeToTakeAnswer));
  while (!bytes.empty()) {
    const ssize_t sent = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) break;
    bytes.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  if (!bytes.empty()) shutdown(socket, SHUT_RDWR);
}

// A large job needs one for each rank. NCCL raises the limit too.
void AllowMoreDescriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

BootstrapServer::BootstrapServer(const Endpoint& endpoint, int only_size)
    : endpoint_(endpoint), only_size_(only_size), stop_(eventfd(0, EFD_CLOEXEC)) {
  UniqueFd fd(socket(endpoint.raw()->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  socklen_t length = endpoint.length();
  if (!stop_.valid() || !fd.valid() ||
      setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
      setsockopt(fd.get(), IPPROTO_TCP, TCP_DEFER_ACCEPT, &kSecondsToSpeak, sizeof(int)) != 0 ||
      bind(fd.get(), endpoint.raw(), length) != 0 || listen(fd.get(), SOMAXCONN) != 0 ||
      getsockname(fd.get(), endpoint_.raw(), &length) != 0) {
    const int error = errno;
    Throw(kNcclSystemError, "cannot listen on %s: %s", endpoint.ToString(), std::strerror(error));
  }
  listener_.emplace(std::move(fd));
  thread_ = std::thread(&BootstrapServer::Serve, this);
}

BootstrapServer::~BootstrapServer() {
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

void BootstrapServer::Serve() {
  for (std::vector<pollfd> watched;;) {
    watched = {{stop_.get(), POLLIN, 0},
               {listener_.has_value() ? listener_->fd.get() : -1, POLLIN, 0}};
    for (const Connection& each : connections_)
      watched.push_back({each.socket.fd.get(), POLLIN, 0});
    if (poll(watched.data(), watched.size(), -1) <= 0) continue;
    if (watched[0].revents != 0) return;
    auto connection = connections_.begin();
    for (size_t i = 2; i < watched.size(); ++i) {
      const auto current = connection++;
      if (watched[i].revents == 0 || Read(*current)) continue;
      std::list<Connection> gone;
      gone.splice(gone.end(), connections_, current);
      NoteDeparture(gone.front());
    }
    if (watched[1].revents != 0) Accept();
  }
}

void BootstrapServer::Accept() {
  if (!listener_.has_value()) return;
  UniqueFd accepted(accept4(listener_->fd.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!accepted.valid()) {
    if (errno == EMFILE) AllowMoreDescriptors();
    return std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  const auto stranger = [](const Connection& each) { return !each.request.has_value(); };
  if (std::ranges::count_if(connections_, stranger) >= kMostStrangers)
    connections_.erase(std::ranges::find_if(connections_, stranger));
  // A rank's connection for one topic may not have been seen to end when it opens the next.
  if (only_size_ != 0 && std::ssize(connections_) >= (int64_t{2} * only_size_) + kMostStrangers)
    return;
  connections_.emplace_back(std::move(accepted));
  if (connections_.size() == kConnectionsOfLargeJob) AllowMoreDescriptors();
}

bool BootstrapServer::Read(Connection& connection) {
  char chunk[sizeof(Request) + kMostRecordBytes];
  const ssize_t count = recv(connection.socket.fd.get(), chunk, sizeof(chunk), MSG_DONTWAIT);
  if (count <= 0) return count < 0 && (errno == EINTR || errno == EAGAIN);
  connection.unread.append(chunk, count);
  while (true) {
    std::string_view rest = connection.unread;
    Request request;
    if (!Consume(rest, request)) return true;
    if (request.secret != endpoint_.secret || request.record_bytes > kMostRecordBytes ||
        request.rank < 0 || request.rank >= request.size) {
      return false;
    }
    if (rest.size() < request.record_bytes) return true;
    connection.request = request;
    connection.record = rest.substr(0, request.record_bytes);
    connection.unread.erase(0, sizeof(request) + request.record_bytes);
    if (!connection.answer.has_value()) Review(request.topic);
  }
}

void BootstrapServer::NoteDeparture(const Connection& connection) {
  if (!connection.request.has_value() || connection.answer == kNcclSuccess) return;
  const uint64_t topic = connection.request->topic;
  departed_.emplace(topic, *connection.request);
  Review(topic);
  // At an address, it may be a rank of the last communicator to have met there.
  if (only_size_ != 0) departed_.erase(topic);
}

void BootstrapServer::Review(uint64_t topic) {
  std::vector<std::pair<Request, Connection*>> arrived;
  for (Connection& each : connections_) {
    if (each.request.has_value() && each.request->topic == topic && !each.answer.has_value())
      arrived.emplace_back(*each.request, &each);
  }
  if (arrived.empty()) return;
  const auto found = departed_.find(topic);
  const Request* gone = found == departed_.end() ? nullptr : &found->second;
  const Request first = gone != nullptr ? *gone : arrived.front().first;
  const auto with_first = [&](const auto& each) { return each.first.daemon == first.daemon; };
  if (first.daemon != 0 && std::ranges::all_of(arrived, with_first)) return;

  // The server's own process is usually rank 0, and may exit once it has its answer.
  std::ranges::sort(arrived, std::greater(), [](const auto& each) { return each.first.rank; });
  const Request& last = arrived.front().first;
  std::string body;
  int previous = -1;
  for (const auto& [request, connection] : arrived) {
    if (request.size != last.size) {
      body = absl::StrFormat("rank %d has size %d, and rank %d has %d", request.rank, request.size,
                             last.rank, last.size);
    } else if (request.rank == previous) {
      body = absl::StrFormat("rank %d was claimed twice", request.rank);
    }
    previous = request.rank;
  }
  NcclResult result = kNcclInvalidUsage;
  if (gone != nullptr) {
    result = kNcclRemoteError;
    body = absl::StrFormat("rank %d died or gave up while waiting for the others", gone->rank);
  }
  if (body.empty()) {
    if (std::ssize(arrived) < first.size) return;
    result = kNcclSuccess;
    for (const auto& [request, connection] : std::views::reverse(arrived))
      body += BytesOf(request.record_bytes) + connection->record;
    if (only_size_ != 0 && first.hands_over != 0) listener_.reset();
  }
  body.insert(0, BytesOf(Answer{~endpoint_.secret, static_cast<uint64_t>(result), body.size()}));
  for (const auto& [request, connection] : arrived) {
    connection->answer = result;
    SendWhole(connection->socket.fd.get(), body);
  }
}

}  // namespace symm::nccl
