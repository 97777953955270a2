#include "tests/cluster/etcd_server.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <stdexcept>

namespace symm::test {
namespace {

std::string PeerUrl(int member) {
  return absl::StrFormat("http://%s:%d", EtcdServer::Host(), 23800 + member);
}

}  // namespace

EtcdServer::EtcdServer(int members, std::string certificates)
    : certificates_(std::move(certificates)), members_(members) {
  if (RunToEnd({"sh", "-c", "command -v etcd && command -v etcdctl"}).exit_code != 0)
    throw std::runtime_error("etcd or etcdctl is not on the PATH; `tools/dev test` fetches them");
  for (int member = 0; member < members; ++member) Start(member);
  for (const std::unique_ptr<Child>& member : members_) {
    if (!Eventually([&] { return member->errors().find("ready to serve") != std::string::npos; }))
      throw std::runtime_error("etcd did not start: " + member->errors());
  }
}

std::string EtcdServer::Host() {
  const pid_t pid = getpid();
  return absl::StrFormat("127.%d.%d.%d", 1 + (pid >> 16), (pid >> 8) & 0xff, pid & 0xff);
}

std::string EtcdServer::Endpoint(int member) const {
  return absl::StrFormat("%s://%s:%d", certificates_.empty() ? "http" : "https", Host(),
                         23790 + member);
}

std::string EtcdServer::Endpoints() const {
  std::string all = Endpoint(0);
  for (size_t member = 1; member < members_.size(); ++member)
    all += "," + Endpoint(static_cast<int>(member));
  return all;
}

void EtcdServer::Start(int member) {
  std::string peers;
  for (size_t each = 0; each < members_.size(); ++each)
    peers +=
        absl::StrFormat("%sm%d=%s", each > 0 ? "," : "", each, PeerUrl(static_cast<int>(each)));
  std::vector<std::string> command = {"etcd",
                                      absl::StrFormat("--name=m%d", member),
                                      absl::StrFormat("--data-dir=%s/%d", dir_.path(), member),
                                      "--listen-client-urls=" + Endpoint(member),
                                      "--advertise-client-urls=" + Endpoint(member),
                                      "--listen-peer-urls=" + PeerUrl(member),
                                      "--initial-advertise-peer-urls=" + PeerUrl(member),
                                      "--initial-cluster=" + peers,
                                      "--enable-grpc-gateway=false"};
  if (!certificates_.empty()) {
    command.insert(command.end(),
                   {"--client-cert-auth", "--trusted-ca-file=" + certificates_ + "/ca.pem",
                    "--cert-file=" + certificates_ + "/server.pem",
                    "--key-file=" + certificates_ + "/server.key"});
  }
  members_[member] = std::make_unique<Child>(command);
}

int EtcdServer::Leader() const {
  const std::vector<std::string> lines = absl::StrSplit(Ctl({"endpoint", "status"}), '\n');
  for (size_t member = 0; member < members_.size(); ++member) {
    const std::vector<std::string> cells = absl::StrSplit(lines.at(member), ", ");
    if (cells.at(4) == "true") return static_cast<int>(member);
  }
  throw std::runtime_error("etcd has no leader");
}

Child& EtcdServer::StartGateway() {
  gateway_ = std::make_unique<Child>(std::vector<std::string>{"etcd", "gateway", "start",
                                                              "--listen-addr=" + GatewayEndpoint(),
                                                              "--endpoints=" + Endpoint(0)});
  return *gateway_;
}

Outcome EtcdServer::TryCtl(const std::vector<std::string>& arguments) const {
  std::vector<std::string> command = {"etcdctl", "--endpoints=" + Endpoints()};
  if (!certificates_.empty()) {
    command.insert(command.end(), {"--cacert=" + certificates_ + "/ca.pem",
                                   "--cert=" + certificates_ + "/client.pem",
                                   "--key=" + certificates_ + "/client.key"});
  }
  command.insert(command.end(), arguments.begin(), arguments.end());
  return RunToEnd(command, {{"no_proxy", "*"}, {"NO_PROXY", "*"}});
}

std::string EtcdServer::Ctl(const std::vector<std::string>& arguments) const {
  Outcome outcome;
  if (!Eventually([&] { return (outcome = TryCtl(arguments)).exit_code == 0; }))
    throw std::runtime_error("etcdctl failed: " + outcome.errors);
  return outcome.output;
}

std::vector<std::string> EtcdServer::Keys(const std::string& prefix) const {
  return absl::StrSplit(Ctl({"get", "--prefix", "--keys-only", prefix}), '\n', absl::SkipEmpty());
}

void EtcdServer::Compact() const {
  const std::string fields = Ctl({"get", "--write-out=fields", "none"});
  const std::string label = "\"Revision\" : ";
  Ctl({"compact", std::to_string(std::stoll(fields.substr(fields.find(label) + label.size())))});
}

}  // namespace symm::test
