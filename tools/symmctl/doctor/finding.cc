#include "tools/symmctl/doctor/finding.h"

#include <google/protobuf/util/json_util.h>

#include <array>

#include "output.pb.h"
#include "platform/text.h"
#include "tools/symmctl/json.h"

namespace symm::ctl::doctor {

const char* NameOf(Result result) {
  constexpr std::array kNames = {"ok", "skipped", "warning", "failed"};
  return kNames.at(static_cast<size_t>(result));
}

std::string Finding::Encode() const {
  output::Finding message;
  message.set_result(static_cast<uint32_t>(result));
  message.set_detail(Printable(detail));
  message.set_fix(Printable(fix));
  message.set_peer_gone(peer_gone);
  if (gpus.has_value()) message.mutable_gpus()->mutable_ordinals()->Add(gpus->begin(), gpus->end());
  return ToJson(message, /*one_line=*/true) + "\n";
}

std::optional<Finding> Finding::Decode(const std::string& line) {
  output::Finding message;
  if (!google::protobuf::util::JsonStringToMessage(line, &message).ok() || !message.has_result())
    return std::nullopt;
  Finding finding{static_cast<Result>(message.result()), message.detail(), message.fix(),
                  message.peer_gone()};
  const auto& ordinals = message.gpus().ordinals();
  if (message.has_gpus()) finding.gpus.emplace(ordinals.begin(), ordinals.end());
  return finding;
}

}  // namespace symm::ctl::doctor
