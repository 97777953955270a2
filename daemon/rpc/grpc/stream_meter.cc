#include "daemon/rpc/grpc/stream_meter.h"

#include <algorithm>

namespace symm::daemon {
namespace {

constexpr uint8_t kData = 0;
constexpr uint8_t kHeaders = 1;
constexpr uint8_t kReset = 3;
constexpr uint8_t kContinuation = 9;
constexpr uint8_t kEndStream = 1;

constexpr uint64_t kMaxStreamBytes = 2 * CallLimits::kRequestBytes;
constexpr uint64_t kMaxBlockBytes = 16 << 10;
// Each frame counts as this much more than its payload, since gRPC keeps a slice for it.
constexpr uint64_t kFrameOverhead = 64;
constexpr uint64_t kLeastCharge = 1 << 10;
// A connection with no more than this is never cut off for what others of its uid hold.
constexpr size_t kModestStreams = 4;
constexpr uint64_t kModestStreamBytes = 16 << 10;

}  // namespace

std::optional<StreamMeter::Frame> StreamMeter::Scanner::Next(std::string_view& bytes) {
  const size_t skipped = std::min(skip_, bytes.size());
  bytes.remove_prefix(skipped);
  skip_ -= skipped;
  for (; filled_ < header_.size() && !bytes.empty(); bytes.remove_prefix(1)) {
    header_[filled_++] = bytes.front();
  }
  if (filled_ < header_.size()) return std::nullopt;

  const auto number = [&](size_t from, size_t to) {
    uint32_t value = 0;
    for (size_t i = from; i < to; ++i) value = (value << 8) | header_[i];
    return value;
  };
  const Frame frame{number(0, 3), header_[3], header_[4], number(5, 9) & 0x7fff'ffff};
  filled_ = 0;
  skip_ = frame.length;
  return frame;
}

absl::Status StreamMeter::FromClient(std::string_view bytes) {
  while (const std::optional<Frame> frame = client_.Next(bytes)) {
    SYMM_RETURN_IF_ERROR(Count(*frame));
  }
  return absl::OkStatus();
}

void StreamMeter::FromServer(std::string_view bytes) {
  while (const std::optional<Frame> frame = server_.Next(bytes)) {
    const bool trailers = frame->type == kHeaders && (frame->flags & kEndStream) != 0;
    if (trailers || frame->type == kReset) open_.erase(frame->stream);
  }
}

absl::Status StreamMeter::Count(const Frame& frame) {
  const uint64_t cost = frame.length + kFrameOverhead;
  block_bytes_ = cost + (frame.type == kContinuation ? block_bytes_ : 0);
  if (frame.type != kData && block_bytes_ > kMaxBlockBytes) {
    return Invalid("it sent metadata or a control frame of over %d bytes", kMaxBlockBytes);
  }
  if (frame.type == kHeaders && frame.stream > last_stream_) {
    last_stream_ = frame.stream;
    SYMM_RETURN_IF_ERROR(Take(limits_.streams, 1, open_[frame.stream]));
  }
  if (frame.type == kReset) open_.erase(frame.stream);
  const auto found = open_.find(frame.stream);
  const bool kept = frame.type == kData || frame.type == kHeaders || frame.type == kContinuation;
  if (found == open_.end() || !kept) return absl::OkStatus();

  Stream& stream = found->second;
  stream.bytes += cost;
  if (stream.bytes > kMaxStreamBytes) {
    return Invalid("it sent a request of over %d bytes", CallLimits::kRequestBytes);
  }
  if (stream.bytes <= stream.charged_bytes) return absl::OkStatus();
  const uint64_t more = std::max(stream.bytes - stream.charged_bytes, kLeastCharge);
  stream.charged_bytes += more;
  return Take(limits_.stream_bytes, more, stream);
}

absl::Status StreamMeter::Take(const Allowance& allowance, uint64_t amount, Stream& stream) const {
  const bool modest = open_.size() <= kModestStreams && stream.bytes <= kModestStreamBytes;
  SYMM_ASSIGN_OR_RETURN(stream.charges.emplace_back(),
                        allowance.Take(uid_, amount, /*may_overdraw=*/modest));
  return absl::OkStatus();
}

}  // namespace symm::daemon
