// A small all-reduce with a known answer, to show that a window or a group really works.
#pragma once

#include <algorithm>
#include <span>
#include <stdexcept>
#include <symm/symm.hpp>
#include <vector>

namespace symm::test {

// One rank's part. It takes the no-copy path, so every entry of the window's table is used.
struct Summand {
  static constexpr uint64_t kCount = 256;
  static constexpr uint64_t kBytes = kCount * sizeof(float);

  const Group& group;
  const Window& window;
  uint64_t offset = 0;
};

// For all the ranks that this process has. Throws if a sum is wrong.
inline void CheckSum(const std::vector<Summand>& ranks) {
  const auto data = [](const Summand& rank) {
    return static_cast<char*>(rank.window.data()) + rank.offset;
  };
  std::vector<Stream> streams;
  std::vector<float> values(Summand::kCount);
  for (const Summand& rank : ranks) {
    const Stream& stream = streams.emplace_back(rank.group.info().device);
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<float>((rank.group.rank() + 1) * (i + 1));
    }
    stream.Copy(data(rank), values.data(), Summand::kBytes);
    stream.Synchronize();
  }
  for (size_t at = 0; at < ranks.size(); ++at) {
    const Summand& rank = ranks[at];
    AllReduce({rank.window, rank.offset}, {rank.window, rank.offset}, Summand::kCount,
              DataType::kFloat32, Reduction::kSum, streams[at].get(), {Algorithm::kTwoShot});
  }
  for (size_t at = 0; at < ranks.size(); ++at) {
    ranks[at].group.Synchronize(streams[at].get());
    streams[at].Copy(values.data(), data(ranks[at]), Summand::kBytes);
    streams[at].Synchronize();
    const size_t size = ranks[at].group.size();
    const size_t weight = size * (size + 1) / 2;
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] != static_cast<float>(weight * (i + 1))) {
        throw std::runtime_error("element " + std::to_string(i) + " of the sum is wrong");
      }
    }
  }
}

inline void CheckSum(const std::vector<Group>& groups, const std::vector<Window>& windows,
                     uint64_t offset = 0) {
  std::vector<Summand> ranks;
  ranks.reserve(groups.size());
  for (size_t at = 0; at < groups.size(); ++at) ranks.push_back({groups[at], windows[at], offset});
  CheckSum(ranks);
}

// The rendezvous of one buffer for each of `groups`, all in this process.
inline std::vector<Window> ShareEach(const std::vector<Group>& groups,
                                     const std::vector<Buffer>& buffers) {
  std::vector<PendingWindow> pending;
  pending.reserve(groups.size());
  for (size_t at = 0; at < groups.size(); ++at) {
    pending.push_back(groups[at].StartRendezvous(buffers[at]));
  }
  std::vector<Window> windows;
  windows.reserve(pending.size());
  for (PendingWindow& each : pending) windows.push_back(each.Finish());
  return windows;
}

}  // namespace symm::test
