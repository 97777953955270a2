#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tests/support/programs.h"

namespace symm::test {

// A real etcd, on a loopback address that only this process uses.
class EtcdServer {
 public:
  // With `certificates`, a folder that has ca.pem, and server and client with .pem and .key, it
  // speaks TLS and wants a client's certificate.
  explicit EtcdServer(int members = 1, std::string certificates = "");

  static std::string Host();
  std::string Endpoint(int member) const;
  std::string Endpoints() const;
  Child& member(int index) const { return *members_[index]; }
  int Leader() const;
  // Starts a member that has been killed.
  void Start(int member);

  // Another way in to the first member. Stopping the process cuts off whoever uses it.
  static std::string GatewayEndpoint() { return Host() + ":23900"; }
  Child& StartGateway();

  // Runs etcdctl, and returns its output. Throws if it fails.
  std::string Ctl(const std::vector<std::string>& arguments) const;
  std::vector<std::string> Keys(const std::string& prefix = "/") const;
  // Discards all history.
  void Compact() const;

 private:
  Outcome TryCtl(const std::vector<std::string>& arguments) const;

  const std::string certificates_;
  TempDir dir_;
  std::vector<std::unique_ptr<Child>> members_;
  std::unique_ptr<Child> gateway_;
};

}  // namespace symm::test
