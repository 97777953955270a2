#include "client/src/session/group/multicast.h"

#include "proto/rules.h"

namespace symm::client {
namespace {

absl::Status AddDevice(DaemonStub& stub, const LocalRank& self, const std::string& fabric_handle,
                       WindowView& view) {
  ShareableHandle object{.value = fabric_handle};
  if (fabric_handle.empty()) {
    v1::ChannelRequest::Fetch fetch = FetchFor(self, view.number);
    fetch.set_multicast(true);
    SYMM_ASSIGN_OR_RETURN(std::vector<UniqueFd> fetched, stub.Fetch(fetch));
    object.descriptor = std::move(fetched.front());
  }
  SYMM_ASSIGN_OR_RETURN(
      view.binding,
      self.device->memory->JoinMulticast(object, self.size, view.buffer->segment.mapping->bytes()));
  return absl::OkStatus();
}

absl::Status MapObject(WindowView& view) {
  SYMM_ASSIGN_OR_RETURN(view.multicast, view.binding->Map());
  return absl::OkStatus();
}

}  // namespace

absl::Status SetUpMulticast(DaemonStub& stub, const LocalRank& self, WindowView& view,
                            uint64_t timeout_ms, std::span<const MulticastStep> checks) {
  if (!std::exchange(view.multicast_due, false)) return absl::OkStatus();
  v1::MulticastReply reply;
  std::vector<MulticastStep> steps = {
      {v1::MULTICAST_STEP_CREATE, absl::OkStatus},
      {v1::MULTICAST_STEP_ADD, [&] { return AddDevice(stub, self, reply.handle(), view); }},
      {v1::MULTICAST_STEP_BIND, [&] { return view.binding->Bind(view.buffer->segment.mapping); }},
      {v1::MULTICAST_STEP_MAP, [&] { return MapObject(view); }}};
  steps.insert(steps.end(), checks.begin(), checks.end());

  for (const MulticastStep& step : steps) {
    v1::MulticastRequest request;
    *request.mutable_member() = self.id;
    request.set_number(view.number);
    request.set_step(step.name);
    request.set_timeout_ms(timeout_ms);
    if (const absl::Status done = step.work(); !done.ok()) ToProto(done, request.mutable_error());
    SYMM_ASSIGN_OR_RETURN(reply, stub.Multicast(request));
    if (reply.no_multicast().empty()) continue;
    // Every rank has finished the step, so none is still using the object.
    view.no_multicast = reply.no_multicast();
    view.multicast = 0;
    view.binding = nullptr;
    break;
  }
  return absl::OkStatus();
}

}  // namespace symm::client
