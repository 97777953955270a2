#include "client/python/native/arguments.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace symm::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr ElementType Type(const char* name, Code code, uint8_t bits, DataType carrier,
                           uint64_t carriers = 1) {
  return {name, {static_cast<uint8_t>(code), bits, 1}, carrier, carriers};
}

constexpr ElementType kTypes[] = {
    Type("float32", Code::Float, 32, DataType::kFloat32),
    Type("float16", Code::Float, 16, DataType::kFloat16),
    Type("bfloat16", Code::Bfloat, 16, DataType::kBfloat16),
    Type("float64", Code::Float, 64, DataType::kFloat64),
    Type("float8_e4m3fn", Code::Float8_E4M3FN, 8, DataType::kFloat8E4M3),
    Type("float8_e5m2", Code::Float8_E5M2, 8, DataType::kFloat8E5M2),
    Type("int8", Code::Int, 8, DataType::kInt8),
    Type("int16", Code::Int, 16, DataType::kInt16),
    Type("int32", Code::Int, 32, DataType::kInt32),
    Type("int64", Code::Int, 64, DataType::kInt64),
    Type("uint8", Code::UInt, 8, DataType::kUint8),
    Type("uint16", Code::UInt, 16, DataType::kInt16),
    Type("uint32", Code::UInt, 32, DataType::kUint32),
    Type("uint64", Code::UInt, 64, DataType::kUint64),
    Type("bool", Code::Bool, 8, DataType::kUint8),
    Type("complex64", Code::Complex, 64, DataType::kFloat32, 2),
    Type("complex128", Code::Complex, 128, DataType::kFloat64, 2),
};

std::string Shown(nb::handle value) { return nb::repr(value).c_str(); }

std::string TypeNames() {
  std::string names;
  for (const ElementType& type : kTypes) (names += names.empty() ? "" : ", ") += type.name;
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
  const auto* found = std::ranges::find(kTypes, name, &ElementType::name);
  if (found != std::end(kTypes)) return *found;
  Refuse("dtype " + Shown(dtype) + " is not known: use " + TypeNames());
}

const ElementType& ElementTypeOf(nb::dlpack::dtype dtype) {
  const auto* found = std::ranges::find(kTypes, dtype, &ElementType::dlpack);
  if (found != std::end(kTypes)) return *found;
  Refuse("an array's dtype is not supported: view it as one of " + TypeNames());
}

}  // namespace symm::python
