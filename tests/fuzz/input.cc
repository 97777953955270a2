#include "tests/fuzz/input.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>

namespace symm::fuzz {

uint8_t Input::Byte() {
  if (bytes_.empty()) return 0;
  const uint8_t byte = bytes_.front();
  bytes_ = bytes_.subspan(1);
  return byte;
}

uint64_t Input::Word() {
  switch (Below(4)) {
    case 0:
      return Below(8);
    case 1:
      return Byte();
    case 2: {
      const uint64_t power = uint64_t{1} << Below(64);
      return power + Below(3) - 1;
    }
    default:
      uint64_t word = ~uint64_t{0};
      for (int left = Below(9); left > 0; --left) word = (word << 8) | Byte();
      return word;
  }
}

std::string Input::Bytes(size_t count) {
  const std::span<const uint8_t> taken = bytes_.first(std::min(count, bytes_.size()));
  bytes_ = bytes_.subspan(taken.size());
  return {taken.begin(), taken.end()};
}

std::string Input::Text() {
  constexpr std::array kTexts = {"", "a", "b", "host", "%s{}\"\\", "\x1b[2J\n", "\xe2\x80\xae"};
  constexpr std::array kLengths = {16, 64, 255, 256, 3000};
  const size_t choice = Below(kTexts.size() + kLengths.size());
  if (choice < kTexts.size()) return kTexts[choice];
  std::string text(kLengths[choice - kTexts.size()], 'x');
  return text;
}

void Input::MaybeSpoil(google::protobuf::Message& message) {
  while (OneIn(16)) Spoil(message);
}

void Input::Spoil(google::protobuf::Message& message) {
  using Field = google::protobuf::FieldDescriptor;
  using google::protobuf::Reflection;
  const auto& type = *message.GetDescriptor();
  if (type.field_count() == 0) return;
  const Field* field = type.field(Below(type.field_count()));
  const Reflection& access = *message.GetReflection();
  if (OneIn(8)) {
    access.ClearField(&message, field);
    return;
  }
  const int count = field->is_repeated() ? access.FieldSize(message, field) : 0;
  const int index = Below(count + 1);
  const auto put = [&](auto set, auto add, auto set_at, auto value) {
    if (!field->is_repeated()) {
      (access.*set)(&message, field, value);
    } else if (index == count) {
      (access.*add)(&message, field, value);
    } else {
      (access.*set_at)(&message, field, index, value);
    }
  };
  switch (field->cpp_type()) {
    case Field::CPPTYPE_INT32:
      put(&Reflection::SetInt32, &Reflection::AddInt32, &Reflection::SetRepeatedInt32,
          static_cast<int32_t>(Word()));
      break;
    case Field::CPPTYPE_UINT32:
      put(&Reflection::SetUInt32, &Reflection::AddUInt32, &Reflection::SetRepeatedUInt32,
          static_cast<uint32_t>(Word()));
      break;
    case Field::CPPTYPE_UINT64:
      put(&Reflection::SetUInt64, &Reflection::AddUInt64, &Reflection::SetRepeatedUInt64, Word());
      break;
    case Field::CPPTYPE_BOOL:
      put(&Reflection::SetBool, &Reflection::AddBool, &Reflection::SetRepeatedBool, OneIn(2));
      break;
    case Field::CPPTYPE_ENUM:
      put(&Reflection::SetEnumValue, &Reflection::AddEnumValue, &Reflection::SetRepeatedEnumValue,
          static_cast<int>(Word()));
      break;
    case Field::CPPTYPE_STRING:
      if (field->is_repeated()) {
        access.AddString(&message, field, Text());
      } else {
        access.SetString(&message, field, Text());
      }
      break;
    case Field::CPPTYPE_MESSAGE:
      if (!field->is_repeated()) {
        Spoil(*access.MutableMessage(&message, field));
      } else {
        Spoil(index == count ? *access.AddMessage(&message, field)
                             : *access.MutableRepeatedMessage(&message, field, index));
      }
      break;
    default:
      Require(false, "Spoil knows every type of field in the protocol");
  }
}

void Require(bool holds, const char* invariant) {
  if (holds) return;
  std::fprintf(stderr, "broken invariant: %s\n", invariant);
  std::abort();
}

bool IsPrintable(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; });
}

size_t CountOpenDescriptors() {
  const std::filesystem::directory_iterator entries("/proc/self/fd");
  return std::distance(begin(entries), end(entries));
}

}  // namespace symm::fuzz
