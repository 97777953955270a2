#include "client/nccl/communicator/errors.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <cstdio>
#include <set>

#include "platform/environment.h"
#include "platform/mutex.h"

namespace symm::nccl {
namespace {

NcclResult ResultFor(const Exception& error) {
  switch (error.result()) {
    case SYMM_ERROR_INVALID_ARGUMENT:
      return kNcclInvalidArgument;
    case SYMM_ERROR_UNSUPPORTED:
    case SYMM_ERROR_RANK_TAKEN:
    case SYMM_ERROR_MISMATCH:
      return kNcclInvalidUsage;
    case SYMM_ERROR_TIMEOUT:
      return kNcclTimeout;
    case SYMM_ERROR_PEER_GONE:
    case SYMM_ERROR_ABORTED:
      return kNcclRemoteError;
    default:
      return absl::StrContains(error.what(), "CUDA_ERROR") ? kNcclCudaError : kNcclSystemError;
  }
}

struct Latest {
  static Latest& Get() {
    static auto* const latest = new Latest;
    return *latest;
  }

  Mutex mutex;
  int result SYMM_GUARDED_BY(mutex) = kNcclSuccess;
  std::string text SYMM_GUARDED_BY(mutex);
  std::set<std::string> given_out SYMM_GUARDED_BY(mutex);
};

bool PrintsErrors() {
  const std::string level = absl::AsciiStrToUpper(env::Get(env::kNcclDebug).value_or(""));
  return level == "WARN" || level == "INFO" || level == "TRACE";
}

}  // namespace

Failure Caught() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure;
  } catch (const Exception& error) {
    const char* advice =
        error.result() == SYMM_ERROR_TIMEOUT ? "; SYMM_TIMEOUT sets how long to wait" : "";
    return {ResultFor(error), error.what() + std::string(advice)};
  } catch (const std::exception& error) {
    return {kNcclSystemError, error.what()};
  }
}

NcclResult Report(const Failure& failure) {
  const std::string text = std::string("symm: ") + failure.what();
  Latest& latest = Latest::Get();
  const MutexLock lock(latest.mutex);
  // A watchdog may poll the same failure many times a second.
  if (text != latest.text && PrintsErrors()) absl::FPrintF(stderr, "%s\n", text);
  latest.text = text;
  latest.result = failure.result();
  return failure.result();
}

void Inform(const std::string& text) {
  if (PrintsErrors()) absl::FPrintF(stderr, "symm: %s\n", text);
}

const char* WithCause(int result, const char* text) {
  constexpr size_t kMostKept = 1000;
  Latest& latest = Latest::Get();
  const MutexLock lock(latest.mutex);
  if (result != latest.result || latest.given_out.size() >= kMostKept) return text;
  return latest.given_out.insert(absl::StrFormat("%s (%s)", text, latest.text)).first->c_str();
}

const char* LastError() {
  thread_local std::string copy;
  Latest& latest = Latest::Get();
  const MutexLock lock(latest.mutex);
  copy = latest.text;
  return copy.c_str();
}

}  // namespace symm::nccl
