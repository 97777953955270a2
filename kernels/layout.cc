#include "kernels/layout.h"

#include <algorithm>

#include "kernels/protocol/scratch.h"

namespace symm::kernels {

ScratchLayout ScratchLayout::For(uint32_t ranks, uint32_t blocks) {
  const auto share = [](uint32_t budget, uint32_t parts, uint32_t most) {
    return std::min(most, budget / parts / kTileBytes * kTileBytes);
  };
  const uint32_t tiles = blocks * 2 * ranks;
  ScratchLayout layout{};
  layout.channels = share(16 << 20, tiles, kMaxChannels * kTileBytes) / kTileBytes;
  const uint32_t inbox_bytes = tiles * layout.channels * kTileBytes;
  layout.marks_offset = kInboxOffset + inbox_bytes;
  layout.staging_offset = (layout.marks_offset + inbox_bytes / 16 + 4095) / 4096 * 4096;
  layout.staging_bytes = share(32 << 20, blocks * 2, 512 << 10);
  layout.mailbox_offset = layout.staging_offset + blocks * 2 * layout.staging_bytes;
  const uint32_t mailbox_slots = std::min(blocks, kMaxLanes) * ranks * 2;
  layout.mailbox_slot_bytes = share(10 << 20, mailbox_slots, 128 << 10);
  layout.bytes = layout.mailbox_offset + mailbox_slots * layout.mailbox_slot_bytes;
  return layout;
}

}  // namespace symm::kernels
