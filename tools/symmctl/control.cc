#include "tools/symmctl/control.h"

#include <absl/time/clock.h>

#include <iostream>
#include <nlohmann/json.hpp>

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
    nlohmann::ordered_json line = {
        {"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", now, absl::UTCTimeZone())}};
    line.update(nlohmann::ordered_json::parse(ToJson(event)));
    std::cout << line.dump(-1, ' ', /*ensure_ascii=*/true);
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

void AddOrder(CLI::App& app, const char* name, const char* help,
              absl::Status (DaemonStub::*order)(const v1::Selector&), const bool& admin,
              Action& action) {
  const auto selector = std::make_shared<v1::Selector>();
  CLI::App* command = app.add_subcommand(name, help);
  command->add_option_function<std::string>(
      "NAME", [=](const std::string& text) { selector->set_name(text); });
  command
      ->add_option_function<uint64_t>(
          "--id", [=](uint64_t id) { selector->set_id(id); }, "Its ID, as listed")
      ->check(CLI::Range(int64_t{1}, INT64_MAX));
  command->callback([=, &admin, &action] {
    action = [=, &admin]() -> absl::StatusOr<int> {
      if (selector->id() == 0 && selector->name().empty())
        return Invalid("expected `%s NAME` or `%s --id ID`", name, name);
      if (!selector->name().empty()) SYMM_RETURN_IF_ERROR(CheckName("the name", selector->name()));
      SYMM_ASSIGN_OR_RETURN(const client::FoundDaemon found,
                            client::FindDaemon({.start_private = false, .admin = admin}));
      return ZeroOr((*found.stub.*order)(*selector));
    };
  });
}

}  // namespace

void AddControls(CLI::App& app, const bool& admin, Action& action) {
  CLI::App* watch = app.add_subcommand("watch", "Print events as they happen");
  const CLI::Option* json = watch->add_flag("--json")->description("Print a JSON object a line");
  watch->callback([=, &admin, &action] {
    action = [=, &admin] { return ZeroOr(Watch(admin, json->count() > 0)); };
  });
  AddOrder(app, "abort", "Fail a group, ending all its waits", &DaemonStub::AbortGroup, admin,
           action);
  AddOrder(app, "release", "Free a retained buffer that has no owner", &DaemonStub::DropRetained,
           admin, action);
}

}  // namespace symm::ctl
