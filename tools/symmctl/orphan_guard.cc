#include "tools/symmctl/orphan_guard.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>

#include "platform/process.h"

namespace symm::ctl {

absl::StatusOr<std::unique_ptr<OrphanGuard>> OrphanGuard::Start() {
  SYMM_ASSIGN_OR_RETURN(Pipe lifeline, OpenPipe());
  std::unique_ptr<OrphanGuard> self(new OrphanGuard);
  void* const shared =
      mmap(nullptr, sizeof(Leaders), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return SystemError(errno, "watch over the ranks");
  self->leaders_ = new (shared) Leaders();
  self->guard_ = fork();
  if (self->guard_ < 0) return SystemError(errno, "watch over the ranks");
  if (self->guard_ == 0) self->Watch(lifeline.read_end.get());
  self->lifeline_ = std::move(lifeline.write_end);
  return self;
}

OrphanGuard::~OrphanGuard() {
  if (guard_ > 0) {
    kill(guard_, SIGKILL);
    waitpid(guard_, nullptr, 0);
  }
  if (leaders_ != nullptr) munmap(leaders_, sizeof(Leaders));
}

// It must outlive a signal to the launcher's process group, and hold none of its output open.
void OrphanGuard::Watch(int lifeline) const {
  setpgid(0, 0);
  dup2(lifeline, STDIN_FILENO);
  closefrom(STDIN_FILENO + 1);
  char unused = 0;
  std::ignore = TEMP_FAILURE_RETRY(read(STDIN_FILENO, &unused, 1));
  for (const pid_t leader : *leaders_) {
    if (leader != 0) kill(-leader, SIGKILL);
  }
  _exit(0);
}

}  // namespace symm::ctl
