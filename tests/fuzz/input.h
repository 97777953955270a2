#pragma once

#include <google/protobuf/message.h>

#include <cstdint>
#include <span>
#include <string>

namespace symm::fuzz {

// Turns a fuzzer's bytes into choices. Once they run out, every choice is the ordinary one.
class Input {
 public:
  explicit Input(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  bool empty() const { return bytes_.empty(); }
  uint8_t Byte();
  int Below(size_t limit) { return static_cast<int>(Byte() % limit); }
  bool OneIn(int odds) { return Below(odds) == odds - 1; }
  // Mostly small, or next to a limit.
  uint64_t Word();
  std::string Bytes(size_t count);
  // Valid UTF-8, since Protobuf passes on no other.
  std::string Text();

  // Now and then, changes fields of a well-formed message, at any depth.
  void MaybeSpoil(google::protobuf::Message& message);
  // Changes one.
  void Spoil(google::protobuf::Message& message);

 private:
  std::span<const uint8_t> bytes_;
};

// Aborts unless it holds.
void Require(bool holds, const char* invariant);

bool IsPrintable(std::string_view text);

// Of this process.
size_t CountOpenDescriptors();

}  // namespace symm::fuzz
