// What a check comes to, and how a rank tells the parent.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace symm::ctl::doctor {

// From best to worst.
enum class Result : uint8_t { kOk, kSkipped, kWarning, kFailed };
const char* NameOf(Result result);

struct Finding {
  Result result = Result::kOk;
  std::string detail;
  std::string fix = {};
  bool peer_gone = false;                     // This rank only saw another one go.
  std::optional<std::vector<int>> gpus = {};  // For the checks that follow to use.

  // One line, with its newline.
  std::string Encode() const;
  static std::optional<Finding> Decode(const std::string& line);
};

}  // namespace symm::ctl::doctor
