// The node's table of measured choices, which `symmctl tune` writes. docs/tuning.md has the format.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kernels/planning/tuning.h"
#include "platform/status.h"

namespace symm::client {

class TuningFile {
 public:
  static constexpr const char* kDefaultPath = "/etc/symm/tuning.conf";
  static constexpr size_t kMaxBytes = 1 << 20;

  // $SYMM_TUNING_FILE, which must exist, or else the default, which need not.
  static absl::StatusOr<TuningFile> OfThisNode();
  // kNotFound if there is no such file. An error gives the path, the line and the cause.
  static absl::StatusOr<TuningFile> Read(const std::string& path);
  static absl::StatusOr<TuningFile> Parse(std::string_view text);

  // In rising order of size.
  std::vector<kernels::Rule> RulesFor(kernels::Topology topology, int ranks) const;
  // The same for two files if they have the same rules, however they are written.
  std::string Digest() const;

  // `rules` are for one operation and kind of memory, in rising order, and for calls of more than
  // `above` bytes. Smaller and larger calls keep their rules; other lines, comments too, stay.
  void Replace(kernels::Topology topology, int ranks, uint64_t above,
               std::vector<kernels::Rule> rules);
  std::string Text() const;

 private:
  struct Line {
    std::string text;
    kernels::Topology topology = {};
    int ranks = 0;  // 0 if the line is not a rule.
    kernels::Rule rule = {};
  };

  static absl::Status ParseRule(Line& line, std::string_view content);

  std::vector<Line> lines_;
  bool has_format_ = false;
};

}  // namespace symm::client
