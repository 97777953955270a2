// The fuzz targets. Each aborts if the input breaks an invariant.
#pragma once

#include <cstdint>
#include <span>

namespace symm::fuzz {

// How far an input got, so that a test can tell when a harness has stopped reaching the daemon.
struct Reach {
  int groups = 0;
  int groups_across_nodes = 0;
  int windows_across_nodes = 0;
  int unreadable_keys = 0;
  int regroupings = 0;
  int windows = 0;
  int announcements = 0;
  int retained = 0;
  int greetings = 0;
  int deposits = 0;
  int fetches = 0;
};

void FuzzCore(std::span<const uint8_t> bytes, Reach& reach);
void FuzzCluster(std::span<const uint8_t> bytes, Reach& reach);
void FuzzChannel(std::span<const uint8_t> bytes, Reach& reach);

}  // namespace symm::fuzz
