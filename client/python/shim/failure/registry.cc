#include "client/python/shim/failure/registry.h"

#include "platform/mutex.h"

namespace symm::shim {
namespace {

struct DomainRegistry {
  struct Entry {
    DomainPtr domain;
    Participants participants;
  };

  Entry* Find(const DomainPtr& domain) SYMM_REQUIRES(mutex) {
    const auto found = std::ranges::find(entries, domain, &Entry::domain);
    return found == entries.end() ? nullptr : &*found;
  }

  Mutex mutex;
  std::vector<Entry> entries SYMM_GUARDED_BY(mutex);
};

}  // namespace

void Register(const DomainPtr& domain, std::shared_ptr<Participant> participant) {
  auto& registry = ProcessWide<DomainRegistry>();
  const MutexLock lock(registry.mutex);
  DomainRegistry::Entry* entry = registry.Find(domain);
  if (entry == nullptr) entry = &registry.entries.emplace_back(DomainRegistry::Entry{domain, {}});
  entry->participants.push_back(std::move(participant));
}

std::vector<DomainPtr> RegisteredDomains() {
  auto& registry = ProcessWide<DomainRegistry>();
  const MutexLock lock(registry.mutex);
  std::vector<DomainPtr> domains;
  domains.reserve(registry.entries.size());
  for (const DomainRegistry::Entry& entry : registry.entries) domains.push_back(entry.domain);
  return domains;
}

Participants ParticipantsOf(const DomainPtr& domain) {
  auto& registry = ProcessWide<DomainRegistry>();
  const MutexLock lock(registry.mutex);
  const DomainRegistry::Entry* const entry = registry.Find(domain);
  return entry != nullptr ? entry->participants : Participants();
}

Participants TakeParticipants(const DomainPtr& domain) {
  auto& registry = ProcessWide<DomainRegistry>();
  const MutexLock lock(registry.mutex);
  DomainRegistry::Entry* const entry = registry.Find(domain);
  return entry != nullptr ? std::exchange(entry->participants, {}) : Participants();
}

void ReleaseHeldStreams(const FailureDomain* except) {
  for (const DomainPtr& domain : RegisteredDomains()) {
    if (domain.get() != except && domain->IsHeld()) domain->Release();
  }
}

std::string TakeAllUnheard() {
  std::vector<std::string> errors;
  for (const DomainPtr& domain : RegisteredDomains()) {
    const bool left = domain->left();
    if (!domain->released()) continue;
    if (std::string error = domain->TakeUnheard(); !error.empty())
      errors.push_back(std::move(error));
    if (!left) continue;
    auto& registry = ProcessWide<DomainRegistry>();
    const MutexLock lock(registry.mutex);
    std::erase_if(registry.entries, [&](const auto& each) { return each.domain == domain; });
  }
  return c10::Join("; and ", errors);
}

void RaiseUnheard() {
  const std::string errors = TakeAllUnheard();
  TORCH_CHECK_WITH(DistBackendError, errors.empty(), kEarlierFailure, errors);
}

}  // namespace symm::shim
