#include "client/python/shim/registry.h"

namespace symm::shim {
namespace {

struct Registry {
  struct Entry {
    DomainPtr domain;
    Participants participants;
  };

  static Registry& Get() {
    static auto* const registry = new Registry;
    return *registry;
  }

  Entry* Find(const DomainPtr& domain) {
    const auto found = std::ranges::find(entries, domain, &Entry::domain);
    return found == entries.end() ? nullptr : &*found;
  }

  std::mutex mutex;  // Guards the entries.
  std::vector<Entry> entries;
};

}  // namespace

void Register(const DomainPtr& domain, std::shared_ptr<Participant> participant) {
  Registry& registry = Registry::Get();
  const std::scoped_lock lock(registry.mutex);
  Registry::Entry* entry = registry.Find(domain);
  if (entry == nullptr) entry = &registry.entries.emplace_back(Registry::Entry{domain, {}});
  entry->participants.push_back(std::move(participant));
}

std::vector<DomainPtr> RegisteredDomains() {
  Registry& registry = Registry::Get();
  const std::scoped_lock lock(registry.mutex);
  std::vector<DomainPtr> domains;
  domains.reserve(registry.entries.size());
  for (const Registry::Entry& entry : registry.entries) domains.push_back(entry.domain);
  return domains;
}

Participants ParticipantsOf(const DomainPtr& domain) {
  const std::scoped_lock lock(Registry::Get().mutex);
  const Registry::Entry* const entry = Registry::Get().Find(domain);
  return entry != nullptr ? entry->participants : Participants();
}

Participants TakeParticipants(const DomainPtr& domain) {
  const std::scoped_lock lock(Registry::Get().mutex);
  Registry::Entry* const entry = Registry::Get().Find(domain);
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
    const std::scoped_lock lock(Registry::Get().mutex);
    std::erase_if(Registry::Get().entries, [&](const auto& each) { return each.domain == domain; });
  }
  return c10::Join("; and ", errors);
}

void RaiseUnheard() {
  const std::string errors = TakeAllUnheard();
  TORCH_CHECK_WITH(DistBackendError, errors.empty(), kEarlierFailure, errors);
}

}  // namespace symm::shim
