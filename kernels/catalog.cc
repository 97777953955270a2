#include "kernels/catalog.h"

#include <string>
#include <typeinfo>
#include <vector>

#include "kernels/launch.h"

namespace symm::kernels {

// Stands for the function template of the same name in cuda/kernels.cu.
template <typename Kernel>
struct Entry {};

namespace {

// A function template's symbol is that of a class template with the same name and arguments,
// followed by the types of its result and its parameter.
template <typename... Kernels>
std::vector<std::string> SymbolsOf(KernelList<Kernels...> /*list*/) {
  return {std::string("_Z") + typeid(Entry<Kernels>).name() + "vNT_9ArgumentsE" ...};
}

}  // namespace

std::span<const std::string> KernelSymbols() {
  static const auto* const symbols = new std::vector(SymbolsOf(Catalog()));
  return *symbols;
}

}  // namespace symm::kernels
