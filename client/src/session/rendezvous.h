// The client's side of making a window.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/src/session/session.h"

namespace symm::client {

inline constexpr uint64_t kPadBytes = 9216;

// One rank of one group, as the daemon knows it.
struct Seat {
  std::shared_ptr<Session> session;
  Device* device = nullptr;
  v1::MemberId id;
  int size = 0;
};

// One rank's view of a window, and the memory behind it.
struct WindowView {
  uint64_t id = 0;
  uint64_t number = 0;
  std::string name;
  std::shared_ptr<const Allocation> buffer = {};
  std::shared_ptr<const Allocation> pad = {};  // Followed by the device's copies of the two tables.
  std::vector<std::shared_ptr<Mapping>> mappings = {};
  std::vector<uint64_t> peers = {};
  std::vector<uint64_t> pads = {};
  uint64_t pad_bytes = kPadBytes;
  uint64_t multicast = 0;    // The buffer's multicast address, where it has one.
  bool has_sibling = false;  // Whether another of its ranks belongs to this client.

  uint64_t peers_on_device() const { return pad->address() + kPadBytes; }
  uint64_t pads_on_device() const { return peers_on_device() + (peers.size() * sizeof(uint64_t)); }
};

// Offers, maps, zeroes the pad and confirms. An error in `buffer`, or on the way, goes to all
// ranks.
absl::StatusOr<WindowView> Rendezvous(
    const Seat& seat, uint64_t number, const std::string& name,
    const absl::StatusOr<std::shared_ptr<const Allocation>>& buffer, uint64_t timeout_ms);

// Hands the view's memory to the janitor, to keep until `fence` has passed and peers are done.
void Retire(const Seat& seat, const WindowView& view, std::shared_ptr<Fence> fence);

}  // namespace symm::client
