// One rank of a job that makes every form of fused product, on the GPU whose ordinal is its rank.
//
//   RANK=.. WORLD_SIZE=.. SYMM_GROUP=.. product_program ALGORITHM

#include <iostream>

#include "platform/environment.h"
#include "tests/support/products.h"

namespace symm::test {
namespace {

constexpr uint64_t kWindowBytes = 1 << 20;

void Multiply(symm_algorithm_t algorithm) {
  const int rank = std::stoi(env::Get(env::kRank).value_or(""));
  const Client client;
  const Group group = client.Join({.name = env::Get(env::kGroup).value_or(""),
                                   .rank = rank,
                                   .size = std::stoi(env::Get(env::kWorldSize).value_or("")),
                                   .device = rank});
  const Stream stream(rank);
  const Window arrays = group.Allocate(kWindowBytes, "arrays", SYMM_BUFFER_MULTICAST);
  const Seat seat{group, stream, arrays, arrays};

  uint64_t bytes = 0;
  for (int form = 0; form < ProductCase::kForms; ++form)
    bytes = std::max(bytes, ProductCase(seat, form, algorithm).Workspace());
  const Gemm gemm(group, group.Allocate(bytes, "workspace", SYMM_BUFFER_MULTICAST));

  int form = 0;
  for (; form < ProductCase::kForms; ++form) {
    const ProductCase product(seat, form, algorithm);
    product.Launch(gemm);
    if (const std::string problem = product.Verify(); !problem.empty())
      throw std::runtime_error("form " + std::to_string(form) + ": " + problem);
  }
  std::cout << std::to_string(form) + " forms are exact\n";
}

}  // namespace
}  // namespace symm::test

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> words(argv, argv + argc);
    symm::test::Multiply(std::stoi(words.at(1)));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "product_program: " << error.what() << '\n';
    return 1;
  }
}
