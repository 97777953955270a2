// Text for people: safe quoting, sizes and lists.
#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "platform/status.h"

namespace symm {

// Replaces each byte outside printable ASCII by \xNN, and cuts the result near `limit` bytes.
std::string Printable(std::string_view text, size_t limit = 1024);
// Printable(text) in double quotes.
std::string Quote(std::string_view text);

// "512 B", "4 KiB", "1.5 MiB".
std::string HumanBytes(uint64_t bytes);
// Reads "4096", "64M", "64 MiB" or "1.5g". Every unit is a power of 1024, as in nccl-tests.
absl::StatusOr<uint64_t> ParseBytes(const std::string& text);

// "250 ms", "1.5 s", "3 min", "2 h", "4 d".
std::string HumanDuration(absl::Duration duration);
// Reads "30s", "1.5 min" or "1h30m"; a bare number is seconds. `what` names it in the error.
absl::StatusOr<absl::Duration> ParseDuration(const char* what, const std::string& text);

// "0, 1, 4-7", from ascending numbers.
std::string NumberList(const std::vector<int>& numbers);
// "rank 2" or "ranks 0, 1, 4-7".
std::string RankList(const std::vector<int>& ranks);

}  // namespace symm
