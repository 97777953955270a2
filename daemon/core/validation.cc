#include "daemon/core/validation.h"

#include "proto/abi/limits.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

absl::Status CheckDeviceAndSettings(const v1::JoinRequest& request) {
  constexpr size_t kMaxSettings = 32;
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

absl::Status CheckKind(v1::HandleKind kind) {
  if (kind != v1::HANDLE_KIND_UNSPECIFIED && v1::HandleKind_IsValid(kind)) return absl::OkStatus();
  return Invalid("handle kind %d is not known: use 1 to %d", kind, v1::HandleKind_MAX);
}

absl::Status CheckRegion(const v1::Region& region, v1::HandleKind kind) {
  SYMM_RETURN_IF_ERROR(CheckKind(kind));
  if (const size_t due = IsDescriptor(kind) ? 0 : kHandleValueBytes;
      region.handle().size() != due) {
    return Invalid("a region of kind %s needs a handle of %d bytes, not %d",
                   v1::HandleKind_Name(kind), due, region.handle().size());
  }
  if (region.bytes() > abi::kMaxBytes || region.bytes() > region.segment_bytes() ||
      region.offset() > region.segment_bytes() - region.bytes()) {
    return Invalid("%d bytes at offset %d do not fit a segment of %d", region.bytes(),
                   region.offset(), region.segment_bytes());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Validate(const v1::JoinRequest& request) {
  SYMM_RETURN_IF_ERROR(CheckName("group name", request.name()));
  SYMM_RETURN_IF_ERROR(CheckRank(request.rank(), request.size()));
  SYMM_RETURN_IF_ERROR(CheckTimeout(request.timeout_ms()));
  return CheckDeviceAndSettings(request);
}

absl::Status Validate(const v1::RendezvousRequest& request) {
  constexpr size_t kMaxReasonBytes = 2048;
  SYMM_RETURN_IF_ERROR(CheckName("window name", request.name()));
  SYMM_RETURN_IF_ERROR(CheckTimeout(request.timeout_ms()));
  if (request.has_error()) return absl::OkStatus();

  const v1::Offer& offer = request.offer();
  SYMM_RETURN_IF_ERROR(CheckKind(offer.kind()));
  int descriptors = 0;
  for (int region = 0; region < offer.regions_size(); ++region) {
    SYMM_RETURN_IF_ERROR(CheckRegion(offer.regions(region), KindOf(offer, region)));
    descriptors += IsDescriptor(KindOf(offer, region)) ? 1 : 0;
  }
  if (offer.regions_size() != kRegionsPerOffer || request.tickets_size() != descriptors) {
    return Invalid("an offer needs %d regions, and a ticket for each that has a descriptor",
                   kRegionsPerOffer);
  }
  if (offer.multicast() && offer.kind() != v1::HANDLE_KIND_POSIX_FD &&
      offer.kind() != v1::HANDLE_KIND_FABRIC) {
    return Invalid("memory of kind %s cannot back multicast", v1::HandleKind_Name(offer.kind()));
  }
  if (offer.no_multicast().size() > kMaxReasonBytes) {
    return Invalid("an offer's reason may have at most %d bytes", kMaxReasonBytes);
  }
  return absl::OkStatus();
}

absl::Status Validate(const v1::MulticastRequest& request) {
  return CheckTimeout(request.timeout_ms());
}

absl::Status Validate(const v1::SplitRequest& request) {
  SYMM_RETURN_IF_ERROR(CheckColor(request.color()));
  SYMM_RETURN_IF_ERROR(CheckTimeout(request.join().timeout_ms()));
  if (request.has_error() || request.color() == kNoColor) return absl::OkStatus();
  return CheckDeviceAndSettings(request.join());
}

}  // namespace symm::daemon
