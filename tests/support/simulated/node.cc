#include "tests/support/simulated/node.h"

#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <sys/mman.h>

#include <stdexcept>

#include "platform/environment.h"

namespace symm::simulated {
namespace {

// Byte 0 guards the choice of a slot.
struct flock LockOn(int byte, int type) {
  struct flock lock{};
  lock.l_type = static_cast<int16_t>(type);
  lock.l_start = byte;
  lock.l_len = 1;
  return lock;
}

void SetLock(const UniqueFd& file, int byte, int type) {
  struct flock lock = LockOn(byte, type);
  fcntl(file.get(), F_OFD_SETLKW, &lock);
}

bool IsLocked(const UniqueFd& file, int byte) {
  struct flock lock = LockOn(byte, F_WRLCK);
  fcntl(file.get(), F_OFD_GETLK, &lock);
  return lock.l_type != F_UNLCK;
}

}  // namespace

Node::Node(const std::string& path)
    : file_(path.empty() ? memfd_create("simulated-node", MFD_CLOEXEC)
                         : open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) {
  void* mapped = MAP_FAILED;
  if (ftruncate(file_.get(), sizeof(NodeState)) == 0) {
    mapped = mmap(nullptr, sizeof(NodeState), PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  }
  if (mapped == MAP_FAILED) throw std::runtime_error("cannot map the simulated node " + path);
  state_ = static_cast<NodeState*>(mapped);
}

Node::~Node() { munmap(state_, sizeof(NodeState)); }

UniqueFd Node::HoldSlot(std::atomic<int>& slot) const {
  UniqueFd own(open(("/proc/self/fd/" + std::to_string(file_.get())).c_str(), O_RDWR | O_CLOEXEC));
  SetLock(own, 0, F_WRLCK);
  for (int next = 1; slot == 0 && next <= kSwitchSlots - state_->slots_taken_by_others; ++next) {
    if (!IsLocked(own, next)) slot = next;
  }
  if (slot == 0) return {};
  SetLock(own, slot, F_RDLCK);
  SetLock(own, 0, F_UNLCK);
  return own;
}

int Node::SlotsInUse() const {
  int count = 0;
  for (int slot = 1; slot <= kSwitchSlots; ++slot) count += IsLocked(file_, slot) ? 1 : 0;
  return count;
}

int Tray() {
  static const int tray = std::stoi(env::Get(kTrayVariable).value_or("0"));
  return tray;
}

std::string UuidOf(int gpu) {
  return absl::StrFormat("GPU-5100%02d0%d-0000-0000-0000-000000000000", Tray(), gpu);
}

std::optional<int> GpuWithUuid(const std::string& uuid) {
  std::optional<int> found;
  for (int gpu = 0; gpu < kGpus; ++gpu) {
    if (!UuidOf(gpu).starts_with(uuid)) continue;
    if (found.has_value()) return std::nullopt;
    found = gpu;
  }
  return found;
}

}  // namespace symm::simulated
