// For adapters: the element types of array libraries, and how each is moved and reduced.
#ifndef SYMM_ELEMENTS_HPP_
#define SYMM_ELEMENTS_HPP_

#include <string>
#include <symm/call_types.hpp>

namespace symm {

struct ElementType {
  // The values are DLPack's type codes.
  enum Kind : uint8_t {
    kInt = 0,
    kUint = 1,
    kFloat = 2,
    kBfloat = 4,
    kComplex = 5,
    kBool = 6,
    kE4M3 = 10,
    kE5M2 = 12,
    kBcomplex = 18
  };

  const char* name;  // As in NumPy and PyTorch.
  Kind kind;
  uint32_t bytes;
  DataType carrier;       // What a call is told.
  uint32_t carriers = 1;  // How many of them make an element.
};

// Those that symm has come first, in the order of DataType.
inline constexpr ElementType kElementTypes[] = {
    {"float32", ElementType::kFloat, 4, DataType::kFloat32},
    {"float16", ElementType::kFloat, 2, DataType::kFloat16},
    {"bfloat16", ElementType::kBfloat, 2, DataType::kBfloat16},
    {"float64", ElementType::kFloat, 8, DataType::kFloat64},
    {"float8_e4m3fn", ElementType::kE4M3, 1, DataType::kFloat8E4M3},
    {"float8_e5m2", ElementType::kE5M2, 1, DataType::kFloat8E5M2},
    {"int8", ElementType::kInt, 1, DataType::kInt8},
    {"uint8", ElementType::kUint, 1, DataType::kUint8},
    {"int16", ElementType::kInt, 2, DataType::kInt16},
    {"int32", ElementType::kInt, 4, DataType::kInt32},
    {"uint32", ElementType::kUint, 4, DataType::kUint32},
    {"int64", ElementType::kInt, 8, DataType::kInt64},
    {"uint64", ElementType::kUint, 8, DataType::kUint64},
    {"uint16", ElementType::kUint, 2, DataType::kInt16},
    {"bool", ElementType::kBool, 1, DataType::kUint8},
    {"complex32", ElementType::kComplex, 4, DataType::kFloat16, 2},
    {"bcomplex32", ElementType::kBcomplex, 4, DataType::kBfloat16, 2},
    {"complex64", ElementType::kComplex, 8, DataType::kFloat32, 2},
    {"complex128", ElementType::kComplex, 16, DataType::kFloat64, 2},
};

constexpr const ElementType& ElementTypeOf(DataType type) {
  return kElementTypes[detail::ToC(type) - 1];
}

// Null if reducing its carriers reduces `type`. Otherwise, what that reduction takes instead.
constexpr const char* WantedInstead(const ElementType& type, Reduction reduction) {
  using enum Reduction;
  const bool bitwise = reduction == kAnd || reduction == kOr || reduction == kXor;
  const bool averages = reduction == kAverage || reduction == kWrappingAverage;
  const bool scales = reduction == kScaledSum || reduction == kWeightedSum;
  const bool compares = reduction == kMin || reduction == kMax;
  if ((bitwise || reduction == kWrappingAverage) && type.carrier < DataType::kInt8)
    return "integers";
  if (type.carriers == 2 && (compares || reduction == kProduct)) return "real numbers";
  if (type.kind == ElementType::kBool && (averages || scales)) return "numbers";
  const bool gains_sign = type.kind == ElementType::kUint && type.carrier == DataType::kInt16;
  return gains_sign && (averages || compares) ? "a wider or a signed type" : nullptr;
}

// What to do with the carriers, or else an Exception. A sum of bools is their logical or.
inline Reduction ReductionOfCarriers(const ElementType& type, Reduction reduction) {
  if (const char* wanted = WantedInstead(type, reduction)) {
    throw Exception(SYMM_ERROR_INVALID_ARGUMENT, std::string("that reduction takes ") + wanted +
                                                     ", not " + type.name +
                                                     ": convert the elements");
  }
  return type.kind == ElementType::kBool && reduction == Reduction::kSum ? Reduction::kOr
                                                                         : reduction;
}

}  // namespace symm

#endif  // SYMM_ELEMENTS_HPP_
