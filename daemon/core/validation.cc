#include "daemon/core/validation.h"

#include "proto/abi/limits.h"
#include "proto/rules.h"

namespace symm::daemon {

absl::Status Validate(const v1::JoinRequest& request) {
  constexpr size_t kMaxSettings = 32;
  SYMM_RETURN_IF_ERROR(CheckName("group name", request.name()));
  SYMM_RETURN_IF_ERROR(CheckRank(request.rank(), request.size()));
  SYMM_RETURN_IF_ERROR(CheckTimeout(request.timeout_ms()));
  SYMM_RETURN_IF_ERROR(CheckName("device", request.device().uuid()));
  if (request.settings().size() > kMaxSettings) {
    return Invalid("%d settings are too many: use at most %d", request.settings().size(),
                   kMaxSettings);
  }
  for (const auto& [key, value] : request.settings()) {
    SYMM_RETURN_IF_ERROR(CheckName("setting", key));
    SYMM_RETURN_IF_ERROR(CheckName("setting's value", value));
  }
  return absl::OkStatus();
}

absl::Status Validate(const v1::RendezvousRequest& request) {
  SYMM_RETURN_IF_ERROR(CheckName("window name", request.name()));
  SYMM_RETURN_IF_ERROR(CheckTimeout(request.timeout_ms()));
  if (request.has_error()) return absl::OkStatus();

  const v1::Offer& offer = request.offer();
  if (offer.kind() == v1::HANDLE_KIND_UNSPECIFIED || !v1::HandleKind_IsValid(offer.kind())) {
    return Invalid("handle kind %d is not known: use 1 to %d", offer.kind(), v1::HandleKind_MAX);
  }
  if (offer.regions_size() != kRegionsPerOffer || request.tickets_size() != kRegionsPerOffer) {
    return Invalid("an offer needs %d regions, and a ticket for each", kRegionsPerOffer);
  }
  for (const v1::Region& region : offer.regions()) {
    if (region.bytes() > abi::kMaxBytes || region.bytes() > region.segment_bytes() ||
        region.offset() > region.segment_bytes() - region.bytes()) {
      return Invalid("%d bytes at offset %d do not fit a segment of %d", region.bytes(),
                     region.offset(), region.segment_bytes());
    }
  }
  return absl::OkStatus();
}

}  // namespace symm::daemon
