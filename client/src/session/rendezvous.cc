#include "client/src/session/rendezvous.h"

#include <algorithm>

#include "proto/rules.h"

namespace symm::client {
namespace {

constexpr v1::HandleKind OnWire(HandleKind kind) { return static_cast<v1::HandleKind>(kind); }
static_assert(OnWire(HandleKind::kMemfd) == v1::HANDLE_KIND_MEMFD &&
              OnWire(HandleKind::kPosixFd) == v1::HANDLE_KIND_POSIX_FD &&
              OnWire(HandleKind::kFabric) == v1::HANDLE_KIND_FABRIC &&
              OnWire(HandleKind::kLegacyIpc) == v1::HANDLE_KIND_LEGACY_IPC);

absl::Status PrepareOffer(const Seat& seat, const WindowTerms& terms, WindowView& view,
                          v1::RendezvousRequest& request) {
  const uint64_t table_bytes = 2 * sizeof(uint64_t) * seat.size;
  SYMM_ASSIGN_OR_RETURN(view.pad, seat.session->Allocate(*seat.device, view.pad_bytes + table_bytes,
                                                         Placement::kAnywhere));
  v1::Offer& offer = *request.mutable_offer();
  offer.set_kind(OnWire(view.buffer->segment.mapping->kind()));
  offer.set_multicast(view.buffer->origin == Origin::kForMulticast && terms.no_multicast.empty());
  if (view.buffer->origin == Origin::kForMulticast || terms.number == kScratchNumber) {
    offer.set_no_multicast(terms.no_multicast);
  }

  std::vector<UniqueFd> exported;
  std::vector<int> descriptors;
  for (const Allocation* allocation : {view.buffer.get(), view.pad.get()}) {
    const Mapping& mapping = *allocation->segment.mapping;
    SYMM_ASSIGN_OR_RETURN(ShareableHandle handle, mapping.Export());
    v1::Region& region = *offer.add_regions();
    region.set_segment_id(allocation->segment.id);
    region.set_segment_bytes(mapping.bytes());
    region.set_offset(allocation->offset);
    region.set_bytes(allocation == view.pad.get() ? view.pad_bytes : allocation->bytes);
    region.set_kind(OnWire(mapping.kind()));
    region.set_handle(handle.value);
    if (!handle.descriptor.valid()) continue;
    descriptors.push_back(handle.descriptor.get());
    exported.push_back(std::move(handle.descriptor));
  }
  if (descriptors.empty()) return absl::OkStatus();
  SYMM_ASSIGN_OR_RETURN(const auto tickets, seat.session->connection().Deposit(descriptors));
  request.mutable_tickets()->Add(tickets.begin(), tickets.end());
  return absl::OkStatus();
}

absl::Status MapPeers(const Seat& seat, const v1::RendezvousReply& offers, WindowView& view) {
  SYMM_ASSIGN_OR_RETURN(view.mappings,
                        seat.session->mappings().MapOffers(
                            *seat.device, offers, FetchFor(seat, view.number),
                            {view.buffer->segment.mapping, view.pad->segment.mapping}));
  for (int rank = 0; rank < seat.size; ++rank) {
    const v1::Offer& offer = offers.offers(rank);
    const auto address = [&](int region) {
      return view.mappings[(rank * kRegionsPerOffer) + region]->address() +
             offer.regions(region).offset();
    };
    view.peers.push_back(address(kBufferRegion));
    view.pads.push_back(address(kPadRegion));
    view.has_sibling |=
        rank != seat.id.rank() && offer.client_id() == seat.session->connection().client_id();
  }

  // No peer has the window until we confirm, so this zeroing can erase no signal.
  std::vector<uint64_t> image(view.pad_bytes / sizeof(uint64_t));
  image.insert(image.end(), view.peers.begin(), view.peers.end());
  image.insert(image.end(), view.pads.begin(), view.pads.end());
  return seat.device->memory->Write(view.pad->address(), std::as_bytes(std::span(image)));
}

absl::Status Meet(const Seat& seat, v1::RendezvousRequest& request, WindowView& view) {
  Connection& connection = seat.session->connection();
  SYMM_ASSIGN_OR_RETURN(const v1::RendezvousReply offers, connection.Rendezvous(request));
  view.id = offers.window_id();
  view.multicast_due = offers.multicast();
  view.no_multicast = offers.no_multicast();
  v1::ConfirmRequest confirmation;
  *confirmation.mutable_member() = seat.id;
  confirmation.set_number(view.number);
  if (const absl::Status mapped = MapPeers(seat, offers, view); !mapped.ok()) {
    ToProto(mapped, confirmation.mutable_error());
  }
  return connection.Confirm(confirmation, absl::Milliseconds(request.timeout_ms()));
}

}  // namespace

absl::StatusOr<WindowView> Rendezvous(const Seat& seat, const WindowTerms& terms,
                                      const OfferedBuffer& buffer, uint64_t timeout_ms) {
  WindowView view{.number = terms.number,
                  .name = terms.name,
                  .buffer = buffer.value_or(nullptr),
                  .pad_bytes = terms.pad_bytes};
  v1::RendezvousRequest request;
  *request.mutable_member() = seat.id;
  request.set_number(terms.number);
  request.set_name(terms.name);
  request.set_timeout_ms(timeout_ms);
  if (const absl::Status offered =
          buffer.ok() ? PrepareOffer(seat, terms, view, request) : buffer.status();
      !offered.ok()) {
    ToProto(offered, request.mutable_error());
  }
  absl::Status met = Meet(seat, request, view);
  if (met.ok()) return view;
  // If only our reply was lost, the peers have the window and may write to it.
  if (view.id != 0) Retire(seat, view, nullptr);
  return met;
}

v1::ChannelRequest::Fetch FetchFor(const Seat& seat, uint64_t number) {
  v1::ChannelRequest::Fetch fetch;
  fetch.set_group_id(seat.id.group_id());
  fetch.set_rank(seat.id.rank());
  fetch.set_number(number);
  return fetch;
}

void Retire(const Seat& seat, const WindowView& view, std::shared_ptr<Fence> fence) {
  v1::ReleaseRequest::Item window;
  *window.mutable_member() = seat.id;
  window.set_number(view.number);
  const HandleKind kind = view.buffer->segment.mapping->kind();
  // Unbinding early would pull this rank's share from under a slower peer's multimem instruction.
  Janitor::Chore chore{.fence = std::move(fence),
                       .window = window,
                       .until_passed = {view.mappings.begin(), view.mappings.end()},
                       .until_retired = {view.binding, view.pad},
                       .drop_before_release = kind == HandleKind::kLegacyIpc};
  // A segment of its own is never reused, and a peer's mapping of its descriptor keeps it alive.
  const bool kept_by_peers = view.buffer->origin != Origin::kCarved &&
                             view.buffer->origin != Origin::kRegistered &&
                             kind != HandleKind::kFabric;
  (kept_by_peers ? chore.until_passed : chore.until_retired).push_back(view.buffer);
  seat.session->janitor().Add(std::move(chore));
}

}  // namespace symm::client
