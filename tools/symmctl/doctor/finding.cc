#include "tools/symmctl/doctor/finding.h"

#include <array>
#include <nlohmann/json.hpp>

#include "platform/text.h"

namespace symm::ctl::doctor {

using nlohmann::json;

const char* NameOf(Result result) {
  constexpr std::array kNames = {"ok", "skipped", "warning", "failed"};
  return kNames.at(static_cast<size_t>(result));
}

std::string Finding::Encode() const {
  json line = {{"result", result},
               {"detail", Printable(detail)},
               {"fix", Printable(fix)},
               {"secondhand", secondhand}};
  if (gpus.has_value()) line["gpus"] = *gpus;
  return line.dump() + "\n";
}

std::optional<Finding> Finding::Decode(const std::string& line) {
  try {
    const json parsed = json::parse(line);
    Finding finding{parsed.at("result"), parsed.at("detail"), parsed.at("fix"),
                    parsed.at("secondhand")};
    if (parsed.contains("gpus")) finding.gpus = parsed["gpus"].get<std::vector<int>>();
    return finding;
  } catch (const json::exception&) {
    return std::nullopt;
  }
}

}  // namespace symm::ctl::doctor
