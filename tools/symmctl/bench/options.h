#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <symm/symm.hpp>
#include <vector>

#include "platform/status.h"

namespace symm::ctl {

inline const std::map<std::string, DataType>& DataTypeNames() {
  static const std::map<std::string, DataType> names = {{"float", DataType::kFloat32},
                                                        {"float32", DataType::kFloat32},
                                                        {"half", DataType::kFloat16},
                                                        {"float16", DataType::kFloat16},
                                                        {"bfloat16", DataType::kBfloat16}};
  return names;
}

inline const std::map<std::string, Algorithm>& AlgorithmNames() {
  static const std::map<std::string, Algorithm> names = {{"auto", Algorithm::kAuto},
                                                         {"push", Algorithm::kPush},
                                                         {"push_two_shot", Algorithm::kPushTwoShot},
                                                         {"one_shot", Algorithm::kOneShot},
                                                         {"two_shot", Algorithm::kTwoShot}};
  return names;
}

inline uint64_t ElementBytes(DataType type) { return type == DataType::kFloat32 ? 4 : 2; }

// As typed. The parser has checked each on its own.
struct BenchOptions {
  std::string operation;
  int ranks = 2;
  std::string device = "auto";
  std::string min_bytes = "1K";
  std::string max_bytes;
  int step_factor = 4;
  std::string type = "float";
  std::string reduction = "sum";
  int iterations = 20;
  int warmups = 5;
  int graph_launches = 0;
  std::string memory = "window";
  std::vector<std::string> algorithms = {"auto"};
  std::vector<uint32_t> blocks = {0};
  bool mps = false;
  bool json = false;

  bool is_barrier() const { return operation == "barrier"; }
  // The message sizes, in whole elements.
  absl::StatusOr<std::vector<uint64_t>> Sizes() const;
};

}  // namespace symm::ctl
