// What can be wrong with etcd, its certificates and its keys.

#include <filesystem>

#include "tests/cluster/fixture.h"

namespace symm::test {
namespace {

using Flags = std::vector<std::string>;

void ExpectLocalGroupsWork(Rack& rack, int node) {
  EXPECT_THAT(rack.Start({node, node}, {"join", "sum=1"}, "local").Finish(),
              Each("join: multicast\nsum=1: ok\n"));
}

// Each set of flags makes a node that says those words, and serves its own ranks.
void ExpectTroubles(Rack& rack, int first,
                    const std::vector<std::pair<Flags, std::string>>& cases) {
  int node = first;
  for (const auto& [flags, words] : cases) {
    SCOPED_TRACE(words);
    Daemon& daemon = rack.AddNode(flags);
    EXPECT_TRUE(ComesToSay([&] { return rack.Trouble(node); }, words));
    EXPECT_EQ(rack.Ctl(node, {"nodes"}).exit_code, 1);
    EXPECT_THAT(daemon.process().errors(), HasSubstr(words));
    ExpectLocalGroupsWork(rack, node++);
  }
}

TEST(Etcd, IsNotNeeded) {
  const Outcome outcome = Daemon().Ctl({"nodes"});
  EXPECT_EQ(outcome.exit_code, 0);
  EXPECT_THAT(outcome.output, HasSubstr("stands alone"));
}

TEST(Etcd, ShowsInTheMetrics) {
  const EtcdServer etcd;
  const Rack rack(etcd, 1, {"--metrics-address", EtcdServer::Host() + ":9477"});
  const auto page = [] {
    return RunToEnd(
               {"bash", "-c",
                "exec 3<>/dev/tcp/$0/9477; printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3",
                EtcdServer::Host()})
        .output;
  };
  EXPECT_THAT(page(),
              AllOf(HasSubstr("\nsymm_etcd_up 1\n"), HasSubstr("symm_nodes{state=\"up\"} 1\n")));
  etcd.member(0).Signal(SIGKILL);
  EXPECT_TRUE(ComesToSay(page, "\nsymm_etcd_up 0\n"));
}

TEST(Etcd, SettingsAreCheckedAtOnce) {
  const auto check = [](Flags flags) {
    flags.insert(flags.begin(), {Program("symmd"), "--check-config", "--config", "/dev/null"});
    return RunToEnd(flags);
  };
  EXPECT_THAT(check({"--etcd", "HTTPS://A:2379/, [::1]:1,", "--etcd-prefix", "/x//"}).output,
              AllOf(HasSubstr("etcd = https://a:2379,[::1]:1\n"), HasSubstr("prefix = /x\n")));
  const std::pair<Flags, const char*> refusals[] = {
      {{"--etcd", "etcd-1"}, "\"etcd-1\" is not an endpoint"},
      {{"--etcd", "unix:///x:1"}, "is not an endpoint"},
      {{"--etcd", "a:65536"}, "is not an endpoint"},
      {{"--etcd", ","}, "has 0 endpoints"},
      {{"--etcd", "a:1", "--node-name", "a/b\n"}, "\"a/b\\x0a\" is not valid"},
      {{"--etcd", "a:1", "--etcd-lease", "1s"}, "use 2 s to 60 min"},
      {{"--etcd", "a:1", "--etcd-prefix", "/"}, "--etcd-prefix"},
      {{"--etcd", "a:1", "--etcd-cert", "/c"}, "give both"},
      {{"--etcd", "http://a:1", "--etcd-ca", "/c"}, "write https://"}};
  for (const auto& [flags, words] : refusals) {
    const Outcome outcome = check(flags);
    EXPECT_EQ(outcome.exit_code, 2) << words;
    EXPECT_THAT(outcome.errors, HasSubstr(words));
  }
}

TEST(Etcd, ThatCannotBeUsedSaysWhyAndAnotherEndpointIsTried) {
  const EtcdServer etcd;
  Rack rack(etcd, 1);
  const std::string host = EtcdServer::Host();
  etcd.Ctl({"put", "/symm/nodes/squatted", "rubbish"});
  ExpectTroubles(rack, 1,
                 {{{"--etcd", host + ":1"}, "Connection refused"},
                  {{"--etcd", "https://" + host + ":23790"}, "does not speak TLS"},
                  {{"--node-name", "n0"}, "another symmd has the name \"n0\""},
                  {{"--node-name", "squatted"}, "was not written by symmd; remove it"}});
  EXPECT_EQ(etcd.Ctl({"get", "--print-value-only", "/symm/nodes/squatted"}), "rubbish\n");
  rack.AddNode({"--etcd", host + ":1," + host + ":2," + etcd.Endpoint(0)});
  EXPECT_THAT(rack.Start({0, 5}, {"join"}).Finish(), Each("join: multicast\n"));

  // The name passes on once it is free.
  rack.node(0).Stop(SIGTERM);
  EXPECT_TRUE(Eventually([&] { return rack.Trouble(3).empty(); }));
  etcd.Ctl({"user", "add", "root:word"});
  etcd.Ctl({"auth", "enable"});
  ExpectTroubles(rack, 6, {{{}, "needs to read and write under etcd-prefix"}});
}

TEST(Etcd, KeysThatCannotBeReadAreNamedAndANodesOwnAreWrittenAgain) {
  const EtcdServer etcd;
  Rack rack(etcd, 2);
  const Ranks job = rack.Start({0, 1}, {"join", "hold", "window=2"});
  job.Held();
  ASSERT_TRUE(Eventually([&] { return etcd.Keys("/symm/groups/").size() == 2; }));
  const std::string share = etcd.Keys("/symm/groups/").front();
  const std::string folder = share.substr(0, share.find("n0/"));
  const std::pair<std::string, std::string> keys[] = {{"/symm/nodes/\x1b[2J", "x"},
                                                      {"/symm/nodes/later", "\x08\x02"},
                                                      {folder + "n7/join", "\x08\x01\x12\x01x"},
                                                      {folder + "stray", "x"}};
  for (const auto& [key, value] : keys) etcd.Ctl({"put", key, value});
  etcd.Ctl({"put", share, "rubbish"});
  for (const char* words :
       {"\\x1b[2J\" in etcd is ignored: it names no node",
        "it has format 2, and this symmd reads format 1",
        "n7/join\" in etcd is ignored: it is damaged", "stray\" in etcd is ignored"}) {
    EXPECT_TRUE(ComesToList(rack, 1, {"nodes"}, words));
  }
  ExpectLocalGroupsWork(rack, 1);
  job.Resume();
  EXPECT_THAT(job.Finish(), Each(EndsWith("window=2: multicast\n")));
  EXPECT_TRUE(Eventually([&] { return etcd.Keys("/symm/groups/").size() == 2; }));
  EXPECT_THAT(etcd.Keys(share), IsEmpty());
}

// In the current folder: two authorities, and what each has signed.
constexpr const char* kMakeCertificates = R"(
  new() { openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $1.key -subj /CN=$1 "${@:2}"; }
  sign() {
    new $1 | openssl x509 -req -CA $2.pem -CAkey $2.key -days $3 -out $1.pem -extfile <(echo "subjectAltName=IP:$HOST")
  }
  new ca -x509 -out ca.pem && new other -x509 -out other.pem &&
  sign server ca 1 && sign client ca 1 && sign expired ca -1 && sign stranger other 1 &&
  openssl pkey -in client.key -aes128 -passout pass:word -out locked.key &&
  openssl x509 -in client.pem -outform der -out client.der &&
  { printf '\xef\xbb\xbf'; sed 's/$/\r/' client.pem; } >windows.pem
)";

TEST(Etcd, WithTlsTakesGoodCertificatesAndNamesTheFaultOfBadOnes) {
  const TempDir dir;
  const Outcome made = RunToEnd({"env", "-C", dir.path(), "bash", "-c", kMakeCertificates},
                                {{"HOST", EtcdServer::Host()}});
  ASSERT_EQ(made.exit_code, 0) << made.errors;
  const auto files = [&](const std::string& ca, const std::string& certificate,
                         const std::string& key) {
    return Flags{"--etcd-ca",  dir.path() + "/" + ca, "--etcd-cert", dir.path() + "/" + certificate,
                 "--etcd-key", dir.path() + "/" + key};
  };
  const EtcdServer etcd(1, dir.path());
  Rack rack(etcd, 1, files("ca.pem", "client.pem", "client.key"));
  rack.AddNode(files("ca.pem", "windows.pem", "client.key"));
  EXPECT_THAT(rack.Start({0, 1}, {"join"}).Finish(), Each("join: multicast\n"));

  ExpectTroubles(rack, 2,
                 {{files("ca.pem", "later.pem", "client.key"), "later.pem\": No such file"},
                  {files("other.pem", "client.pem", "client.key"), "be signed by etcd-ca"},
                  {files("ca.pem", "stranger.pem", "stranger.key"), "an etcd-cert that it trusts"},
                  {files("ca.pem", "expired.pem", "expired.key"), "expired.pem\" has expired"},
                  {files("ca.pem", "client.pem", "server.key"), "is not the key of"},
                  {files("ca.pem", "client.pem", "locked.key"), "with a passphrase"},
                  {files("client.key", "client.pem", "client.key"), "has no certificate in PEM"},
                  {files("ca.pem", "client.der", "client.key"), "not text"},
                  {{"--etcd", EtcdServer::Host() + ":23790"}, "write https://"}});
  std::filesystem::copy(dir.path() + "/client.pem", dir.path() + "/later.pem");
  EXPECT_TRUE(Eventually([&] { return rack.Trouble(2).empty(); }));
}

}  // namespace
}  // namespace symm::test
