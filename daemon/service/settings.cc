#include "daemon/service/settings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>

#include "platform/text.h"

namespace symm::daemon {
namespace {

using Text = const std::string&;

constexpr const char* kOff = "off";
constexpr const char* kAuto = "auto";
constexpr uint64_t kMaxCount = 1'000'000'000;
constexpr std::array kLogLevels = {"debug", "info", "warn", "error", "off"};

template <typename Value>
Setting OrOff(Setting setting, Value& value, const Value& off) {
  setting.parse = [&value, off, parse = setting.parse](Text label, Text text) {
    if (!absl::EqualsIgnoreCase(text, kOff)) return parse(label, text);
    value = off;
    return absl::OkStatus();
  };
  setting.show = [&value, off, show = setting.show] { return value == off ? kOff : show(); };
  return setting;
}

Setting Path(const char* name, const std::string& kind, const char* help, std::string& value) {
  const auto parse = [&value, kind](Text label, Text text) {
    value = text;
    if (!text.empty()) return absl::OkStatus();
    return Invalid("%s is empty: give a %s", label, kind == "DIR" ? "directory" : "file");
  };
  return {name, kind, help, parse, [&value] { return Printable(value); }};
}

Setting OptionalPath(const char* name, const char* kind, const char* help, std::string& value) {
  return OrOff(Path(name, kind, help, value), value, {});
}

Setting Endpoints(const char* name, const char* help, std::vector<Endpoint>& value) {
  const auto parse = [&value](Text label, Text text) {
    const absl::StatusOr<std::vector<Endpoint>> endpoints = ParseEndpoints(text);
    if (!endpoints.ok()) return Invalid("%s %s", label, endpoints.status().message());
    value = *endpoints;
    return absl::OkStatus();
  };
  const auto show = [&value] {
    return absl::StrJoin(value, ",",
                         [](std::string* out, const Endpoint& each) { *out += each.Text(); });
  };
  return OrOff({name, "ENDPOINTS", help, parse, show}, value, {});
}

Setting NodeName(const char* name, const char* help, std::string& value) {
  const auto parse = [&value](Text label, Text text) {
    value = text == kAuto ? "" : text;
    return CheckNodeName(label, text);
  };
  return {name, "NAME", help, parse, [&value] { return value.empty() ? kAuto : value; }};
}

Setting Prefix(const char* name, const char* help, std::string& value) {
  const auto parse = [&value](Text label, Text text) {
    value = text.substr(0, text.find_last_not_of('/') + 1);
    return CheckName(label.c_str(), value);
  };
  return {name, "PREFIX", help, parse, [&value] { return value; }};
}

Setting Level(const char* name, const char* help, std::string& value) {
  const auto parse = [&value](Text label, Text text) {
    value = absl::AsciiStrToLower(text);
    if (std::ranges::find(kLogLevels, value) != kLogLevels.end()) return absl::OkStatus();
    return Invalid("%s %s is not one of {%s}", label, Quote(text), absl::StrJoin(kLogLevels, ","));
  };
  return {name, "LEVEL", help, parse, [&value] { return value; }};
}

Setting Count(const char* name, const char* help, uint64_t& value, uint64_t least,
              uint64_t most = kMaxCount) {
  const auto parse = [&value, least, most](Text label, Text text) {
    if (absl::SimpleAtoi(text, &value) && value >= least && value <= most) return absl::OkStatus();
    return Invalid("%s %s is not a whole number from %d to %d, in plain digits", label, Quote(text),
                   least, most);
  };
  return {name, "N", help, parse, [&value] { return std::to_string(value); }};
}

Setting Size(const char* name, const char* help, uint64_t& value) {
  const auto parse = [&value](Text label, Text text) {
    const absl::StatusOr<uint64_t> bytes = ParseBytes(text);
    if (!bytes.ok()) return Invalid("%s %s", label, bytes.status().message());
    value = *bytes;
    return absl::OkStatus();
  };
  const auto show = [&value] {
    const std::string rounded = HumanBytes(value);
    return ParseBytes(rounded).value_or(0) == value ? rounded : std::to_string(value);
  };
  return {name, "SIZE", help, parse, show};
}

Setting Time(const char* name, const char* help, absl::Duration& value) {
  const auto parse = [&value](Text label, Text text) -> absl::Status {
    SYMM_ASSIGN_OR_RETURN(value, ParseDuration(label.c_str(), text));
    return absl::OkStatus();
  };
  return {name, "TIME", help, parse, [&value] { return absl::FormatDuration(value); }};
}

Setting Address(const char* name, const char* help, std::optional<TcpAddress>& value) {
  const auto parse = [&value](Text label, Text text) {
    value = TcpAddress::Parse(text);
    if (value.has_value()) return absl::OkStatus();
    return Invalid(
        "%s %s is not an IP address and a port, such as 127.0.0.1:9477, [::1]:9477 or "
        "0.0.0.0:9477",
        label, Quote(text));
  };
  return OrOff({name, "IP:PORT", help, parse, [&value] { return value ? value->Text() : ""; }},
               value, {});
}

}  // namespace

std::vector<Setting> Describe(Settings& settings) {
  Quotas& quotas = settings.quotas;
  ClusterOptions& cluster = settings.cluster;
  return {
      Path("runtime-dir", "DIR", "Where to put the sockets", settings.runtime_dir),
      OptionalPath("admin-dir", "DIR", "Where to put the admin socket", settings.admin_dir),
      Level("log-level", "debug, info, warn, error or off", settings.log_level),
      Count("multicast-slots", "How many multicast objects may exist at once",
            settings.multicast_slots, 0, 4096),
      OrOff(Time("idle-exit", "Exit after this long with no client and no retained buffer",
                 settings.idle_exit),
            settings.idle_exit, absl::InfiniteDuration()),
      Address("metrics-address", "Where to serve Prometheus metrics", settings.metrics_address),
      Endpoints("etcd", "Join other nodes through this etcd, given as URLs with commas between",
                cluster.endpoints),
      NodeName("node-name", "This node's name among them; auto is the host's", cluster.node),
      Prefix("etcd-prefix", "Where the keys go", cluster.prefix),
      Time("etcd-lease", "How long a silent node has before the others give it up", cluster.lease),
      OptionalPath("etcd-ca", "FILE",
                   "The authority behind etcd's certificate, if not the system's", cluster.ca),
      OptionalPath("etcd-cert", "FILE", "The certificate to show to etcd", cluster.certificate),
      OptionalPath("etcd-key", "FILE", "Its private key", cluster.key),
      Count("max-connections", "Clients of one uid", quotas.connections, 1),
      Count("max-groups", "Groups of one uid", quotas.groups, 1),
      Count("max-ranks", "Ranks in one uid's groups", quotas.ranks, 1),
      Count("max-windows", "Windows of one uid", quotas.windows, 1),
      Count("max-descriptors", "Descriptors held for one uid", quotas.descriptors, 1),
      Count("max-retained-buffers", "Retained buffers of one uid", quotas.retained_buffers, 0),
      Size("max-retained-bytes", "Their total size", quotas.retained_bytes),
      Time("max-retained-lifetime", "The longest that one may wait for a new owner",
           quotas.retained_lifetime),
  };
}

}  // namespace symm::daemon
