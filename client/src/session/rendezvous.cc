#include "client/src/session/rendezvous.h"

#include <algorithm>

#include "proto/rules.h"

namespace symm::client {
namespace {

absl::Status PrepareOffer(const Seat& seat, WindowView& view, v1::RendezvousRequest& request) {
  const uint64_t table_bytes = 2 * sizeof(uint64_t) * seat.size;
  SYMM_ASSIGN_OR_RETURN(view.pad, seat.session->Allocate(*seat.device, kPadBytes + table_bytes,
                                                         /*own_segment=*/false));
  v1::Offer& offer = *request.mutable_offer();
  offer.set_kind(seat.device->memory->kind() == MemoryKind::kMemfd ? v1::HANDLE_KIND_MEMFD
                                                                   : v1::HANDLE_KIND_POSIX_FD);
  std::vector<UniqueFd> exported;
  std::vector<int> descriptors;
  for (const Allocation* allocation : {view.buffer.get(), view.pad.get()}) {
    v1::Region& region = *offer.add_regions();
    region.set_segment_id(allocation->segment.id);
    region.set_segment_bytes(allocation->segment.mapping->bytes());
    region.set_offset(allocation->offset);
    region.set_bytes(allocation->bytes);
    SYMM_ASSIGN_OR_RETURN(exported.emplace_back(), allocation->segment.mapping->Export());
    descriptors.push_back(exported.back().get());
  }
  SYMM_ASSIGN_OR_RETURN(const auto tickets, seat.session->connection().Deposit(descriptors));
  request.mutable_tickets()->Add(tickets.begin(), tickets.end());
  return absl::OkStatus();
}

absl::Status MapPeers(const Seat& seat, const v1::RendezvousReply& offers, WindowView& view) {
  v1::ChannelRequest::Fetch fetch;
  fetch.set_group_id(seat.id.group_id());
  fetch.set_rank(seat.id.rank());
  fetch.set_number(view.number);
  SYMM_ASSIGN_OR_RETURN(view.mappings, seat.session->MapOffers(*seat.device, offers, fetch));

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
  std::vector<uint64_t> image(kPadBytes / sizeof(uint64_t));
  image.insert(image.end(), view.peers.begin(), view.peers.end());
  image.insert(image.end(), view.pads.begin(), view.pads.end());
  return seat.device->memory->Write(view.pad->address(), std::as_bytes(std::span(image)));
}

absl::Status Meet(const Seat& seat, v1::RendezvousRequest& request, WindowView& view) {
  Connection& connection = seat.session->connection();
  SYMM_ASSIGN_OR_RETURN(const v1::RendezvousReply offers, connection.Rendezvous(request));
  view.id = offers.window_id();
  v1::ConfirmRequest confirmation;
  *confirmation.mutable_member() = seat.id;
  confirmation.set_number(view.number);
  if (const absl::Status mapped = MapPeers(seat, offers, view); !mapped.ok()) {
    ToProto(mapped, confirmation.mutable_error());
  }
  return connection.Confirm(confirmation, absl::Milliseconds(request.timeout_ms()));
}

}  // namespace

absl::StatusOr<WindowView> Rendezvous(
    const Seat& seat, uint64_t number, const std::string& name,
    const absl::StatusOr<std::shared_ptr<const Allocation>>& buffer, uint64_t timeout_ms) {
  WindowView view{.number = number, .name = name, .buffer = buffer.value_or(nullptr)};
  v1::RendezvousRequest request;
  *request.mutable_member() = seat.id;
  request.set_number(number);
  request.set_name(name);
  request.set_timeout_ms(timeout_ms);
  if (const absl::Status offered =
          buffer.ok() ? PrepareOffer(seat, view, request) : buffer.status();
      !offered.ok()) {
    ToProto(offered, request.mutable_error());
  }
  absl::Status met = Meet(seat, request, view);
  if (met.ok()) return view;
  // If only our reply was lost, the peers have the window and may write to it.
  if (view.id != 0) Retire(seat, view, nullptr);
  return met;
}

void Retire(const Seat& seat, const WindowView& view, std::shared_ptr<Fence> fence) {
  v1::ReleaseRequest::Item window;
  *window.mutable_member() = seat.id;
  window.set_number(view.number);
  Janitor::Chore chore{.fence = std::move(fence),
                       .window = window,
                       .until_passed = {view.mappings.begin(), view.mappings.end()},
                       .until_retired = {view.pad}};
  // A segment of its own is never reused, and a peer's mapping keeps it alive without us.
  (view.buffer->carved ? chore.until_retired : chore.until_passed).push_back(view.buffer);
  seat.session->janitor().Add(std::move(chore));
}

}  // namespace symm::client
