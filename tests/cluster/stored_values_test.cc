// The values that symm 0.1.0 keeps in etcd. The bytes were encoded from that release's .proto
// files. Never regenerate them: a new format gets new cases.

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <google/protobuf/unknown_field_set.h>

#include <fstream>

#include "daemon/cluster/topics/sealing.h"
#include "symm/v1/cluster.pb.h"
#include "tests/cluster/fixture.h"

namespace symm::test {
namespace {

using absl::HexStringToBytes;
using daemon::Derive;
using daemon::DeriveName;

// Version 0.1.0, started at 1700000000, with a lease of 7 s.
constexpr const char* kNodeValue = "080112150a04626f6f741205302e312e301880e2cfaa062007";
constexpr const char* kStoppingNodeValue = "080112170a04626f6f741205302e312e301880e2cfaa0620072801";
// Rank 2 of 3, pid 4242, waits to join "tp".
constexpr const char* kJoin =
    "0905000000000000001288010a5f0a0274701003180220e0d4032a320a074750552d6f6c64108401181022223531"
    "3030303030303030303030303030303030303030303030303030303030302e3132140a0f6b65726e656c20726576"
    "6973696f6e120134410c000000000000001225090b00000000000000110c0000000000000018922120ffffffffff"
    "ffffffff012a036f6c64180622200900000000000000000000000000000000000000000000000000000000000000";
// The same as node "old" stores it, for uid 1000 and Rack::kJobKey.
constexpr const char* kJoinValue =
    "080112d401000102030405060708090a0bdb3759497f84d2079327f466601b5dea5d3ff5f50b82d540ccd633f2ea"
    "35fc2f31248c925e1ace378770511d1ebf6c7369f99e24970072e368930cc5c95579246ec4b1316d434748a27bda"
    "1e935e0a932adfb6687b7e37e36e27b35bc924ff8eb7806e9736f4e6e9544c82dd67708e8dd298f0be473cad1c55"
    "fcf84e3922e459366997251d84c3410cd94bf6f0221b5fe30f288bc929cbed906ed872562c29dbda04c848ace3d0"
    "d28a4f79835493d8430d3b300b50f40d665253c018001af397c4b21aa5d1678c78";
constexpr const char* kJoinFolder = "35ec7e99b8e85adab16c745c92ece9e8";
constexpr const char* kRefusedJoin =
    "2a08080412046c617465321c0a08080a1204676f6e65121003000000000000000400000000000000";
// Generation 7, as far as rank 0, on node "old". Its public key is X25519's base point.
constexpr const char* kRosterStart =
    "08071225090b00000000000000110c0000000000000018922120ffffffffffffffffff012a036f6c641a320a0747"
    "50552d6f6c641084011810222235313030303030303030303030303030303030303030303030303030303030302e"
    "31222009000000000000000000000000000000000000000000000000000000000000002a0f0a056f746865721206"
    "7365616c6564";
// The scratch's rendezvous has failed, since "the old node is out of memory".
constexpr const char* kFailedGroupState =
    "0a2322210808121d746865206f6c64206e6f6465206973206f7574206f66206d656d6f7279";
// Every field is set.
constexpr const char* kBusyGroupState =
    "0a50080212400a040801100110021a017720092a2010031a0e080110802018102020280332016820012a016e310b"
    "000000000000003201033a07080a120377687942010448011a01012207080a12037768791221080112150a040801"
    "10011001180220092a07080a12037768791a016820012a016e1a1d080112190a04080110011001180220032a0220"
    "093207080a120377687922040a0200022a040a02000132040a0201023a040a020001420608011001180148025201"
    "015a07080a120377687962026e39";

// These two go by field numbers, which are all that is stored.
std::string WithNumber(int number, const std::string& bytes) {
  google::protobuf::UnknownFieldSet fields;
  fields.AddLengthDelimited(number, bytes);
  std::string encoded;
  fields.SerializeToString(&encoded);
  return encoded;
}

std::string AtNumber(int number, const std::string& encoded) {
  google::protobuf::UnknownFieldSet fields;
  fields.ParseFromString(encoded);
  for (int i = 0; i < fields.field_count(); ++i) {
    if (fields.field(i).number() == number) return fields.field(i).length_delimited();
  }
  throw std::runtime_error(absl::StrCat("there is no field ", number));
}

std::string KeyOfTp(uid_t uid) {
  return Derive(Rack::kJobKey, absl::StrCat(uid, " tp", std::string(1, '\0')));
}

template <typename Message>
std::string KnownFieldsOf(const char* hex) {
  Message message;
  EXPECT_TRUE(message.ParseFromString(HexStringToBytes(hex)));
  message.DiscardUnknownFields();
  return absl::BytesToHexString(message.SerializeAsString());
}

TEST(StoredEtcdValues, LoseNoField) {
  EXPECT_EQ(KnownFieldsOf<v1::JoinState>(kJoin), kJoin);
  EXPECT_EQ(KnownFieldsOf<v1::JoinState>(kRefusedJoin), kRefusedJoin);
  EXPECT_EQ(KnownFieldsOf<v1::Roster>(kRosterStart), kRosterStart);
  EXPECT_EQ(KnownFieldsOf<v1::GroupState>(kBusyGroupState), kBusyGroupState);
}

TEST(StoredEtcdValues, AreFoundAndDecrypted) {
  EXPECT_EQ(DeriveName(KeyOfTp(1000), "folder"), kJoinFolder);
  EXPECT_EQ(daemon::Open(KeyOfTp(1000), "old/join", AtNumber(2, HexStringToBytes(kJoinValue))),
            HexStringToBytes(kJoin));
}

// The test plays node "old" beside a real one. Keys depend on the uid, so it encrypts as it goes.
class NodeOfTheRelease : public ::testing::Test {
 protected:
  NodeOfTheRelease() { Put("/symm/nodes/old", HexStringToBytes(kNodeValue)); }

  void Put(const std::string& key, const std::string& value) const {
    const std::string path = dir_.path() + "/value";
    std::ofstream(path) << value;
    const Outcome outcome = RunToEnd(
        {"sh", "-c",
         R"(etcdctl --command-timeout=1m --dial-timeout=1m --endpoints="$0" put "$1" <"$2")",
         etcd_.Endpoints(), key, path},
        {{"no_proxy", "*"}, {"NO_PROXY", "*"}});
    EXPECT_EQ(outcome.exit_code, 0) << outcome.errors;
  }
  void PutSealed(const std::string& name, const std::string& key, const std::string& plain) const {
    Put(folder_ + name, "\x08\x01" + WithNumber(2, daemon::Seal(key, name, plain)));
  }
  std::string GetSealed(const std::string& name) const {
    EXPECT_TRUE(Eventually([&] { return !etcd_.Keys(folder_ + name).empty(); }));
    std::string value = etcd_.Ctl({"get", "--print-value-only", folder_ + name});
    if (value.ends_with('\n')) value.pop_back();
    return daemon::Open(key_, name, AtNumber(2, value)).value_or("");
  }

  const TempDir dir_;
  const EtcdServer etcd_;
  Rack rack_{etcd_, 1};
  const std::string key_ = KeyOfTp(geteuid());
  const std::string folder_ = "/symm/groups/" + DeriveName(key_, "folder") + "/";
};

TEST_F(NodeOfTheRelease, IsListedUntilItStops) {
  ASSERT_TRUE(ComesToList(rack_, 0, {"nodes"}, "\nold "));
  EXPECT_EQ(rack_.Listing(0, "nodes")["nodes"][1],
            nlohmann::json::parse(R"({"name": "old", "state": "up", "version": "0.1.0",
                                      "since_unix_seconds": 1700000000, "lease_seconds": 7})"));
  Put("/symm/nodes/old", HexStringToBytes(kStoppingNodeValue));
  EXPECT_TRUE(Eventually([&] { return rack_.Listing(0, "nodes")["nodes"].size() == 1; }));
  EXPECT_EQ(rack_.Listing(0, "nodes")["unreadable"], nlohmann::json::array());
}

TEST_F(NodeOfTheRelease, HasItsWaitingRankComparedWithOurs) {
  PutSealed("old/join", key_, HexStringToBytes(kJoin));
  Child& rank = rack_.StartRank(0, 0, 0, 2, {"join"});
  rank.Wait();
  EXPECT_THAT(rank.output(), AllOf(HasSubstr("SYMM_ERROR_MISMATCH"),
                                   ContainsRegex("rank 2 .*4242.* has group size 3")));
}

TEST_F(NodeOfTheRelease, FormsAGroupWithOurRankAndTellsItOfAFailure) {
  ASSERT_TRUE(ComesToList(rack_, 0, {"nodes"}, "\nold "));
  Child& rank = rack_.StartRank(0, 0, 1, 2, {"join"});
  const std::string join = GetSealed("n0/join");
  const std::string our_rank = AtNumber(2, AtNumber(2, join)) + WithNumber(5, "n0");
  const std::string our_device = AtNumber(5, AtNumber(1, AtNumber(2, join)));
  const std::string our_key = AtNumber(4, join);

  // With the base point for the other side's key, the shared secret is our public key.
  const std::string old_key = AtNumber(4, HexStringToBytes(kRosterStart));
  const std::string agreed =
      Derive(our_key, std::min(our_key, old_key) + std::max(our_key, old_key));
  const std::string secret(16, 's');
  const std::string group_key = Derive(secret, key_);
  const std::string tag = DeriveName(group_key, "tag");
  const std::string sealed_secret =
      WithNumber(1, our_key) + WithNumber(2, daemon::Seal(agreed, tag, secret));
  PutSealed("old/group-" + tag, group_key, HexStringToBytes(kFailedGroupState));
  PutSealed("old/charter-" + tag, key_,
            HexStringToBytes(kRosterStart) + WithNumber(2, our_rank) + WithNumber(3, our_device) +
                WithNumber(5, sealed_secret));

  rank.Wait();
  EXPECT_THAT(rank.output(), AllOf(HasSubstr("SYMM_ERROR_OUT_OF_MEMORY"),
                                   HasSubstr("the old node is out of memory")));
  EXPECT_THAT(rack_.node(0).process().errors(), HasSubstr("generation 7"));
}

}  // namespace
}  // namespace symm::test
