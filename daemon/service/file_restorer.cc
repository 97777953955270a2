#include "daemon/service/file_restorer.h"

#include <spdlog/spdlog.h>

#include "platform/text.h"

namespace symm::daemon {

absl::StatusOr<absl::Time> FileRestorer::Poll(absl::Time now, const std::function<bool()>& may_stop,
                                              const std::function<void()>& reset_listeners) {
  constexpr absl::Duration kInterval = absl::Milliseconds(250);
  if (now < due_) return due_;
  due_ = now + kInterval;
  sockets_.runtime_dir->Touch();
  const bool missing = !sockets_.runtime_dir->in_place() || !state_file_.in_place() ||
                       (sockets_.admin_dir != nullptr && !sockets_.admin_dir->in_place());
  // The first look may fall in the middle of a removal, which a new file would make fail.
  if (!std::exchange(was_missing_, missing) || !missing) return due_;
  if (may_stop()) return absl::NotFoundError("its files have been removed");

  absl::Status restored = Restore();
  reset_listeners();
  if (absl::IsAlreadyExists(restored)) return restored;
  if (restored.ok()) {
    was_missing_ = false;
    spdlog::warn("restored files that were removed from {}", Quote(sockets_.runtime_dir->path()));
  } else if (restored != last_error_) {
    spdlog::error("cannot restore files that were removed: {}", std::string(restored.message()));
  }
  last_error_ = restored;
  return due_;
}

absl::Status FileRestorer::Restore() {
  SYMM_RETURN_IF_ERROR(sockets_.runtime_dir->Restore());
  if (!state_file_.in_place()) {
    const auto paused = registry_.Pause();
    SYMM_RETURN_IF_ERROR(state_file_.Restore());
  }
  return sockets_.admin_dir != nullptr ? sockets_.admin_dir->Restore() : absl::OkStatus();
}

}  // namespace symm::daemon
