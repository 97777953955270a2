#include "client/python/native/arguments.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace symm::python {
namespace {

std::string Shown(nb::handle value) { return nb::repr(value).c_str(); }

std::string TypeNames() {
  std::string names;
  for (const ElementType& type : kElementTypes) (names += names.empty() ? "" : ", ") += type.name;
  return names;
}

}  // namespace

void Refuse(const std::string& message) { throw Exception(SYMM_ERROR_INVALID_ARGUMENT, message); }

int ReadDevice(nb::handle device) {
  const std::string text = nb::str(device).c_str();
  if (text == "cpu") return kHost;
  const char* const end = text.data() + text.size();
  int ordinal = -1;
  const auto read =
      std::from_chars(text.data() + (text.starts_with("cuda:") ? 5 : 0), end, ordinal);
  if (read.ptr == end && ordinal >= 0) return ordinal;
  Refuse("device " + Shown(device) + " is not known: use \"cpu\", \"cuda:N\" or N");
}

std::string DeviceName(int device) {
  return device == kHost ? "cpu" : "cuda:" + std::to_string(device);
}

std::chrono::milliseconds ReadSeconds(const char* role, std::optional<double> seconds) {
  constexpr double kYear = 365.0 * 24 * 3600;
  if (!seconds.has_value()) return {};
  if (*seconds > 0 && *seconds <= kYear)
    return std::chrono::milliseconds(static_cast<int64_t>(std::ceil(*seconds * 1000)));
  Refuse(std::string(role) + " " + Shown(nb::float_(*seconds)) +
         " is out of range: use seconds, above 0 and up to a year");
}

const char* ReadText(const char* role, const std::string& text) {
  if (text.find('\0') != std::string::npos) Refuse(std::string(role) + " has a NUL: remove it");
  return text.c_str();
}

int ReadChoice(const char* role, const std::string& word, std::span<const char* const> words) {
  const auto found = std::ranges::find(words, word);
  if (found != words.end()) return static_cast<int>(found - words.begin());
  std::string message =
      std::string(role) + " " + Shown(nb::str(word.data(), word.size())) + " is not known: use ";
  for (const char* const& each : words) (message += &each == words.data() ? "" : ", ") += each;
  Refuse(message);
}

const ElementType& ReadElementType(nb::handle dtype) {
  const std::string text = nb::str(nb::getattr(dtype, "__name__", dtype)).c_str();
  const std::string name = text.substr(text.rfind('.') + 1);
  const auto* found = std::ranges::find(kElementTypes, name, &ElementType::name);
  if (found != std::end(kElementTypes)) return *found;
  Refuse("dtype " + Shown(dtype) + " is not known: use " + TypeNames());
}

const ElementType& ReadDlpackType(nb::dlpack::dtype dtype) {
  const auto* found = std::ranges::find(kElementTypes, dtype, DlpackTypeOf);
  if (found != std::end(kElementTypes)) return *found;
  Refuse("an array's dtype is not supported: view it as one of " + TypeNames());
}

}  // namespace symm::python
