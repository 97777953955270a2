// What reaches the log and the terminal.

#include <absl/strings/escaping.h>

#include <algorithm>
#include <csignal>

#include "tests/isolation/http2.h"
#include "tests/isolation/rig.h"

namespace symm::test {
namespace {

// The log, and everything that an administrator can list.
std::string EverythingShown(SharedNode& node) {
  std::string shown;
  const std::vector<std::vector<std::string>> listings = {
      {"status"}, {"groups"}, {"groups", "tp"}, {"allocations"}, {"clients"}, {"retained"}};
  for (std::vector<std::string> arguments : listings) {
    arguments.insert(arguments.begin(), "--admin");
    for (const char* format : {"--json", ""}) {
      const Outcome outcome = node.Ctl(geteuid(), arguments);
      EXPECT_EQ(outcome.exit_code, 0) << outcome.errors;
      shown += outcome.output;
      arguments.emplace_back(format);
    }
  }
  return shown + node.daemon().process().errors();
}

TEST(Disclosure, NoTokenKeyOrSecretIsLoggedOrListedEvenAtDebugLevel) {
  SharedNode node({"--log-level", "debug"});
  const std::string key = "hunter2";
  const UniqueFd page = NewPage();
  auto link = Must(node.Open(geteuid(), key));
  const v1::JoinReply group = Must(link->Join(JoinRequest(*link, page, "tp")));
  const v1::RendezvousRequest offer = OfferRequest(*link, page, group, 0);
  Must(link->Rendezvous(offer));
  Must(link->KeepRetained(KeepRequest(*link, page, "weights")));
  Must(link->Abort(offer.member()));

  // Refusals are where input tends to be quoted.
  const RawChannel channel = node.Channel();
  const std::string token = Must(channel.Ask(RawChannel::Hello(key))).token();
  std::string shown;
  for (const std::string& bad : {key + "\n", key + std::string(300, 'x')}) {
    shown += node.Channel().Ask(RawChannel::Hello(bad)).status().ToString();
  }
  const RawChannel rubbish = node.Channel();
  SendAnyhow(rubbish.fd(), RawChannel::Hello(key).SerializeAsString() + "\xff", {});
  shown += rubbish.Read().status().ToString();
  const UniqueFd socket = node.Dial(kGrpcSocket);
  SendAnyhow(socket.get(),
             http2::Preface() + http2::Call(1, "Join", token, "\xff") +
                 http2::Call(3, "NoSuchMethod", token) + http2::Call(5, "GetStatus", token + "\n") +
                 http2::Call(7, "GetStatus", token + "0"),
             {});
  v1::AnnounceRequest announcement;
  *announcement.mutable_membership()->mutable_group() = group;
  const auto impostor = Must(node.Open(geteuid(), key));
  shown += impostor->Announce(announcement).ToString();

  shown += EverythingShown(node);
  EXPECT_EQ(node.daemon().Stop(SIGTERM), 0);
  shown += node.daemon().process().errors();
  EXPECT_THAT(shown, HasSubstr("client 1 connected")) << "debug messages are on";
  for (const std::string& secret :
       {key, token, group.secret(), absl::BytesToHexString(group.secret()),
        absl::CHexEscape(group.secret()), absl::Base64Escape(group.secret())}) {
    EXPECT_THAT(shown, Not(HasSubstr(secret)));
  }
}

TEST(Disclosure, TextThatAClientChoseIsShownAsPrintableAscii) {
  SharedNode node({"--log-level", "debug"});
  const std::string hostile = "\x1b[2J\r\nforged \xe2\x80\xae";
  const Child watch({Program("symmctl"), "watch"}, node.environment());
  ASSERT_TRUE(watch.Prints("watching"));
  const RawChannel channel = node.Channel();
  v1::ChannelRequest hello = RawChannel::Hello();
  hello.mutable_hello()->set_program(hostile);
  Must(channel.Ask(hello));

  const UniqueFd page = NewPage();
  const auto link = Must(node.Open());
  std::string shown = link->Join(JoinRequest(*link, page, hostile)).status().ToString();
  const v1::JoinReply group = Must(link->Join(JoinRequest(*link, page, "tp")));
  v1::RendezvousRequest offer = OfferRequest(*link, page, group, 0);
  offer.mutable_offer()->set_no_multicast(hostile);
  Must(link->Rendezvous(offer));
  offer = OfferRequest(*link, page, group, 1);
  offer.mutable_error()->set_message(hostile);
  shown += link->Rendezvous(offer).status().ToString();
  const UniqueFd socket = node.Dial(kGrpcSocket);
  SendAnyhow(socket.get(),
             http2::Preface() + http2::Open(1, hostile, http2::Header("grpc-timeout", hostile)),
             {});
  Must(link->Join(JoinRequest(*link, page, R"({}%s%n"\)")));
  ASSERT_TRUE(watch.Prints("{}%s%n"));

  shown += EverythingShown(node) + watch.output();
  EXPECT_THAT(shown, HasSubstr(R"(\x1b[2J\x0d\x0aforged)"));
  EXPECT_THAT(shown, Not(HasSubstr("\nforged")));
  EXPECT_TRUE(std::ranges::all_of(shown, [](char c) {
    return c == '\n' || (c >= ' ' && c <= '~');
  })) << absl::CEscape(shown);
}

}  // namespace
}  // namespace symm::test
