// For adapters: leaving the groups that a program still has when it ends.
#ifndef SYMM_EXIT_HPP_
#define SYMM_EXIT_HPP_

#include <cstdio>
#include <cstdlib>
#include <span>
#include <symm/group.hpp>

namespace symm {

// How long their calls may go on.
inline constexpr std::chrono::milliseconds kGraceAtExit(5000);

// Leaves them, so that peers do not take the exit for a death. A group is aborted if its calls
// outlast `grace`, which all share. Gives the failures that the program has not heard of.
inline std::string LeaveAtExit(std::span<symm_group_t* const> groups,
                               std::chrono::milliseconds grace = kGraceAtExit) {
  const auto deadline = std::chrono::steady_clock::now() + grace;
  std::string failures;
  for (symm_group_t* group : groups) {
    int32_t idle = 0;
    if (symm_group_is_idle(group, &idle) != SYMM_OK) continue;
    // One whose calls have ended is not aborted for the time that the others took.
    const auto left = idle != 0 ? kGraceAtExit : deadline - std::chrono::steady_clock::now();
    if (detail::LeaveWithin(group, left) != SYMM_OK)
      (failures += failures.empty() ? "" : "; and ") += symm_last_error();
  }
  return failures;
}

// Prints such failures, if there are any. `fails_exit` then turns an exit status of 0 into 1.
inline void ReportAtExit(const std::string& failures, bool fails_exit) {
  if (failures.empty()) return;
  std::fprintf(stderr, "symm: a call has failed, and the program ends without knowing: %s\n",
               failures.c_str());
  // Python gives its own exit handlers no way to see or change the status.
  const auto fail = [](int status, void* /*unused*/) {
    if (status != 0) return;
    std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);
  };
  if (fails_exit) on_exit(fail, nullptr);
}

}  // namespace symm

#endif  // SYMM_EXIT_HPP_
