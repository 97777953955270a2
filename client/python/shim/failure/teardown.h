// Ending process groups. Calls under way get kGraceAtExit to finish, and are then aborted. A
// failure that the program has not heard of is kept for RaiseUnheard, or else for the exit.
#pragma once

#include "client/python/shim/failure/registry.h"

namespace symm::shim {

// For destroy_process_group. Ctrl-C cuts the wait short.
void ShutDown(const DomainPtr& domain, milliseconds timeout);
// For a process group that has been aborted, after which the caller must call RaiseUnheard. Or,
// with `keeps_holds`, for one that has been dropped, where nothing can be raised. If any failed
// call holds a stream, that one stays until the exit, since closing it would release the stream.
void Discard(const DomainPtr& domain, bool keeps_holds = false);
// For Python's atexit. Unless the program has `crashed`, messages get their whole timeout, and
// futures' callbacks run to their end. What is unheard is printed, and turns an exit status of 0
// into 1.
void CloseAtExit(bool crashed);

}  // namespace symm::shim
