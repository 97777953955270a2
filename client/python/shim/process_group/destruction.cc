#include "client/python/shim/process_group/destruction.h"

#include "client/python/shim/failure/teardown.h"
#include "client/python/shim/symmetric_memory/known_groups.h"

namespace symm::shim {
namespace {

thread_local std::vector<DomainPtr> aborted_domains;

bool CalledFrom(std::string_view function) {
  if (Py_IsInitialized() == 0) return false;
  const pybind11::gil_scoped_acquire acquired;
  const pybind11::handle frame(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  return frame && frame.attr("f_code").attr("co_name").cast<std::string>() == function;
}

}  // namespace

void ShutDownProcessGroup(const DomainPtr& domain, milliseconds timeout) {
  if (Inert()) return;
  ShutDown(domain, timeout);
  if (!CalledFrom("destroy_process_group")) RaiseUnheard();
}

void AbortProcessGroup(const DomainPtr& domain) {
  if (Inert()) return;
  domain->Abort();
  if (CalledFrom("_abort_process_group")) return aborted_domains.push_back(domain);
  Discard(domain);
  RaiseUnheard();
}

void FinishDestroying(bool aborted) {
  if (Inert()) return;
  const auto orphans = OrphanedMemoryGroups();
  if (aborted) {
    for (const auto& orphan : orphans) orphan->domain()->Abort();
  }
  for (const DomainPtr& domain : std::exchange(aborted_domains, {})) Discard(domain);
  for (const auto& orphan : orphans) ShutDown(orphan->domain(), orphan->timeout());
  RaiseUnheard();
}

}  // namespace symm::shim
