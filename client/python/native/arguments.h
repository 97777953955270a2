// Reading devices, names, times and element types as Python programs write them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <symm/elements.hpp>

namespace symm::python {

namespace nb = nanobind;

[[noreturn]] void Refuse(const std::string& message);

// From an ordinal, "cpu", "cuda:N", or whatever prints as one of those.
int ReadDevice(nb::handle device);
std::string DeviceName(int device);

// Zero, which means the default, for none.
std::chrono::milliseconds ReadSeconds(const char* role, std::optional<double> seconds);

// Refuses a NUL, at which the C ABI would cut the text short.
const char* ReadText(const char* role, const std::string& text);

// The position of `word` in `words`.
int ReadChoice(const char* role, const std::string& word, std::span<const char* const> words);

inline nb::dlpack::dtype DlpackTypeOf(const ElementType& type) {
  return {type.kind, static_cast<uint8_t>(type.bytes * 8), 1};
}

// From a name, or from NumPy's or PyTorch's type.
const ElementType& ReadElementType(nb::handle dtype);
const ElementType& ReadDlpackType(nb::dlpack::dtype dtype);

}  // namespace symm::python
