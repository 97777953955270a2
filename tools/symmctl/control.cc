#include "tools/symmctl/control.h"

#include <absl/time/clock.h>

#include <iostream>

#include "client/src/session/connection/connection.h"
#include "platform/text.h"
#include "proto/rules.h"
#include "tools/symmctl/json.h"

namespace symm::ctl {
namespace {

using client::DaemonStub;

void PrintEvent(const v1::Event& event, bool json) {
  const absl::Time now = absl::Now();
  if (json) {
    // The time goes ahead of the event's own fields.
    std::cout << absl::FormatTime(R"({"time":"%Y-%m-%dT%H:%M:%E3SZ",)", now, absl::UTCTimeZone())
              << ToJson(event, /*one_line=*/true).substr(1);
  } else {
    std::cout << absl::StrFormat("%s  %-10s  %s",
                                 absl::FormatTime("%H:%M:%S", now, absl::LocalTimeZone()),
                                 Printable(event.kind()), Printable(event.text(), 4096));
  }
  std::cout << '\n' << std::flush;
}

void PrintOwnEvent(const char* kind, const std::string& text, bool json) {
  v1::Event event;
  event.set_kind(kind);
  event.set_text(text);
  PrintEvent(event, json);
}

// Until the link fails.
absl::Status Follow(DaemonStub& link, bool json) {
  v1::WatchRequest request;
  request.set_timeout_ms(60'000);
  for (bool first = true; std::cout.good(); first = false) {
    SYMM_ASSIGN_OR_RETURN(const v1::WatchReply reply, link.Watch(request));
    if (first) PrintOwnEvent("watching", "events follow, until you interrupt", json);
    for (const v1::Event& event : reply.events()) PrintEvent(event, json);
    if (reply.dropped() != 0)
      PrintOwnEvent("dropped", absl::StrFormat("%d events came too fast to show", reply.dropped()),
                    json);
  }
  return absl::InternalError("the output cannot be written");
}

absl::Status ActOn(const Selection& selection, absl::Status (DaemonStub::*act)(const v1::Selector&),
                   bool admin) {
  if (!selection.name.empty()) SYMM_RETURN_IF_ERROR(CheckName("the name", selection.name));
  v1::Selector selector;
  selector.set_name(selection.name);
  selector.set_id(selection.id);
  SYMM_ASSIGN_OR_RETURN(const client::FoundDaemon found,
                        client::FindDaemon({.start_private = false, .admin = admin}));
  return (*found.stub.*act)(selector);
}

}  // namespace

absl::Status Watch(bool admin, bool json) {
  SYMM_ASSIGN_OR_RETURN(const auto connection,
                        client::Connection::Open({.start_private = false, .admin = admin}));
  while (true) {
    absl::Status status = connection->Retry([&](DaemonStub& link) {
      absl::Status ended = Follow(link, json);
      if (link.broken())
        PrintOwnEvent("away", "symmd has stopped; waiting for it to come back", json);
      return ended;
    });
    if (!absl::IsUnavailable(status)) return status;
    absl::SleepFor(absl::Milliseconds(200));
  }
}

absl::Status AbortGroup(const Selection& group, bool admin) {
  return ActOn(group, &DaemonStub::AbortGroup, admin);
}

absl::Status ReleaseBuffer(const Selection& buffer, bool admin) {
  return ActOn(buffer, &DaemonStub::DropRetained, admin);
}

}  // namespace symm::ctl
