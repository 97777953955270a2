// The table that libnccl.so.2 calls through. Nothing is thrown past it.

#include "client/nccl/api/entries.h"
#include "client/nccl/communicator/errors.h"
#include "client/nccl/launch/batch.h"

namespace symm::nccl {
namespace {

template <typename Body>
NcclResult Enter(const char* function, Body body) noexcept {
  try {
    return body();
  } catch (...) {
    const Failure failure = Caught().In(function);
    Batch::OfThisThread().Spoil(failure);
    return Report(failure);
  }
}

NcclResult Refuse(const char* function, const char* feature) {
  return Enter(function,
               [&]() -> NcclResult { Throw(kNcclInvalidUsage, "symm has no %s", feature); });
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is a field.
#define SYMM_NCCL_ENTRY(name, parameters, arguments) \
  .name = [](auto... given) { return Enter("nccl" #name, [&] { return name(given...); }); },
// NOLINTEND(bugprone-macro-parentheses)

// NOLINTNEXTLINE(readability-identifier-naming): an exported symbol.
extern "C" SYMM_API constexpr NcclAdapter symm_nccl_adapter{
    SYMM_NCCL_FUNCTIONS(SYMM_NCCL_ENTRY) SYMM_NCCL_COLLECTIVES(SYMM_NCCL_ENTRY).last_error =
        LastError,
    .with_cause = WithCause, .refuse = Refuse};

}  // namespace symm::nccl
