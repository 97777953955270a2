// Prints the symbols that the library looks for in its image.

#include <cstdio>

#include "kernels/launch.h"

int main() {
  for (const std::string& symbol : symm::kernels::KernelSymbols()) std::puts(symbol.c_str());
}
