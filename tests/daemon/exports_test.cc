// Passing the states of exports between ranks.

#include "proto/rules.h"
#include "tests/daemon/harness.h"

namespace symm::daemon {
namespace {

class Exporting : public Core {
 protected:
  v1::ExportsRequest Asking(const Actor& actor, uint64_t seen = 0) {
    v1::ExportsRequest request;
    *request.mutable_member() = actor.member();
    request.set_sequence(++sequence_);
    request.set_seen(seen);
    return request;
  }

  v1::ExportsRequest Offering(const Actor& actor, int count, uint64_t seen = 0) {
    v1::ExportsRequest request = Asking(actor, seen);
    request.mutable_state()->set_revision(count);
    for (int id = 1; id <= count; ++id) {
      v1::ExportState::Offer& offer = *request.mutable_state()->add_offers();
      offer.set_id(id);
      offer.set_bytes(4096);
      offer.set_kind(v1::HANDLE_KIND_LEGACY_IPC);
      offer.set_handle(std::string(kHandleValueBytes, 'h'));
    }
    return request;
  }

  static void AddImport(v1::ExportsRequest& request, int owner, uint64_t address) {
    v1::ExportState::Imports& imports = *request.mutable_state()->add_imports();
    imports.set_owner(owner);
    imports.add_ids(1);
    imports.add_addresses(address);
  }

  Answer<v1::ExportsReply> Send(const Actor& actor, const v1::ExportsRequest& request) {
    const Answer<v1::ExportsReply> answer;
    registry_.Serve(HandleExports, actor.id(), request, {}, answer.reply());
    return answer;
  }

 private:
  uint64_t sequence_ = 0;
};

TEST_F(Exporting, ARankWaitsForNewsAndHearsOnlyItsOwnAddresses) {
  const std::vector<Actor> ranks = Form(3);
  const auto first = Send(ranks[0], Offering(ranks[0], 1));
  EXPECT_TRUE(first.pending());
  v1::ExportsRequest request = Offering(ranks[1], 0);
  AddImport(request, 0, 100);
  AddImport(request, 2, 200);
  EXPECT_EQ(test::Must(Send(ranks[1], request).get()).peers().at(0).offers_size(), 1);
  const v1::ExportsReply news = test::Must(first.get());
  EXPECT_EQ(ImportedAt(news.peers().at(1), 0, 1), 100);
  EXPECT_EQ(news.peers().at(1).imports_size(), 1);
  EXPECT_EQ(ranks[0].See(ListAllocations).exports(0).state(), "offered");

  const auto second = Send(ranks[0], Asking(ranks[0], news.version()));
  EXPECT_TRUE(second.pending());
  request = Offering(ranks[2], 0);
  AddImport(request, 0, 300);
  EXPECT_EQ(test::Must(Send(ranks[2], request).get()).peers().size(), 2);
  EXPECT_EQ(test::Must(second.get()).peers().size(), 1);
  EXPECT_EQ(ranks[0].See(ListAllocations).exports(0).state(), "shared");
}

TEST_F(Exporting, ANewRequestEndsTheOldAndOneThatIsOvertakenHasNoEffect) {
  const std::vector<Actor> ranks = Form(2);
  const auto first = Send(ranks[0], Offering(ranks[0], 1));
  const v1::ExportsRequest late = Offering(ranks[0], 2);
  const auto latest = Send(ranks[0], Offering(ranks[0], 3));
  EXPECT_TRUE(test::Must(first.get()).peers().empty());
  EXPECT_TRUE(absl::IsInvalidArgument(Send(ranks[0], late).get().status()));
  EXPECT_TRUE(latest.pending());
  EXPECT_EQ(ranks[0].See(ListAllocations).exports_size(), 3);
}

TEST_F(Exporting, ADeathWakesTheOthersAndEndsTheRanksOffers) {
  const std::vector<Actor> ranks = Form(2);
  Send(ranks[1], Offering(ranks[1], 1));
  const uint64_t seen = test::Must(Send(ranks[0], Asking(ranks[0])).get()).version();
  const auto waiting = Send(ranks[0], Asking(ranks[0], seen));
  registry_.Disconnect(ranks[1].id(), At(0));
  EXPECT_TRUE(test::Must(waiting.get()).peers().empty());
  EXPECT_EQ(ranks[0].See(ListAllocations).exports_size(), 0);
}

TEST_F(Exporting, ADescriptorIsKeptForAsLongAsItsOffer) {
  const std::vector<Actor> ranks = Form(2);
  const auto offering = [&] {
    v1::ExportsRequest request = Offering(ranks[0], 1);
    request.mutable_state()->mutable_offers(0)->set_kind(v1::HANDLE_KIND_POSIX_FD);
    request.mutable_state()->mutable_offers(0)->clear_handle();
    return request;
  };
  v1::ExportsRequest request = offering();
  for (const uint64_t id : {1, 2}) (*request.mutable_tickets())[id] = ranks[0].Deposit();
  EXPECT_TRUE(Send(ranks[0], request).get().ok());
  EXPECT_TRUE(Send(ranks[0], offering()).pending());
  EXPECT_EQ(ranks[0].See(Summarise).descriptors(), 1);

  v1::ChannelRequest::Fetch fetch;
  fetch.set_group_id(ranks[1].member().group_id());
  fetch.set_rank(1);
  fetch.mutable_exported()->set_id(1);
  EXPECT_TRUE(registry_.Serve(HandleFetch, ranks[1].id(), fetch, {}).ok());
  EXPECT_TRUE(
      absl::IsNotFound(registry_.Serve(HandleFetch, Actor(registry_, 1).id(), fetch, {}).status()));
  Send(ranks[0], Offering(ranks[0], 0));
  EXPECT_FALSE(registry_.Serve(HandleFetch, ranks[1].id(), fetch, {}).ok());
  EXPECT_EQ(ranks[0].See(Summarise).descriptors(), 0);
}

TEST_F(Exporting, ABadStateIsRefusedAndChangesNothing) {
  const std::vector<Actor> ranks = Form(2);
  Send(ranks[0], Offering(ranks[0], 1));
  const std::vector<std::function<void(v1::ExportsRequest&)>> spoilers = {
      [](auto& bad) { bad.mutable_state()->mutable_offers(0)->set_id(0); },
      [](auto& bad) { bad.mutable_state()->mutable_offers(1)->set_id(1); },
      [](auto& bad) { bad.mutable_state()->mutable_offers(0)->set_handle("short"); },
      [](auto& bad) { bad.mutable_state()->mutable_offers(0)->set_bytes(UINT64_MAX); },
      [](auto& bad) { AddImport(bad, 0, 100); },
      [](auto& bad) { AddImport(bad, 2, 100); },
      [](auto& bad) {
        AddImport(bad, 1, 100);
        bad.mutable_state()->mutable_imports(0)->add_ids(2);
      },
      [&](auto& bad) { bad = Offering(ranks[0], kMaxExportOffers + 1); }};
  for (const auto& spoil : spoilers) {
    v1::ExportsRequest request = Offering(ranks[0], 2);
    spoil(request);
    EXPECT_TRUE(absl::IsInvalidArgument(Send(ranks[0], request).get().status()));
  }
  EXPECT_TRUE(absl::IsNotFound(Send(ranks[1], Offering(ranks[0], 2)).get().status()));
  EXPECT_EQ(ranks[0].See(ListAllocations).exports_size(), 1);
}

TEST_F(Exporting, TheLargestStateFitsInARequest) {
  const std::vector<Actor> ranks = Form(kMaxExportingRanks);
  constexpr uint64_t kFirstId = 100'000'000;
  v1::ExportsRequest request = Offering(ranks[0], kMaxExportOffers);
  for (auto& offer : *request.mutable_state()->mutable_offers()) {
    offer.set_id(kFirstId + offer.id());
    offer.set_bytes(uint64_t{16} << 30);
  }
  for (int owner = 1; owner < kMaxExportingRanks; ++owner) {
    v1::ExportState::Imports& imports = *request.mutable_state()->add_imports();
    imports.set_owner(owner);
    for (int i = 0; i < kMaxExportOffers; ++i) {
      imports.add_ids(kFirstId + i);
      imports.add_addresses(uint64_t{1} << 47);
    }
  }
  EXPECT_LT(request.ByteSizeLong(), 256 << 10);
  EXPECT_TRUE(Send(ranks[0], request).pending());
}

}  // namespace
}  // namespace symm::daemon
