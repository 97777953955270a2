// The GPUs that this process can see, and the links between them.
#ifndef SYMM_TOPOLOGY_HPP_
#define SYMM_TOPOLOGY_HPP_

#include <symm/topology.h>

#include <symm/core.hpp>
#include <vector>

namespace symm {

struct Topology {
  // Empty on a machine with no GPU.
  static Topology Read() {
    Topology topology;
    const int count = symm_gpu_count();
    for (int from = 0; from < count; ++from) {
      topology.gpus.push_back(detail::Query<symm_gpu_info_t>(symm_gpu_get_info, from));
      auto& row = topology.links.emplace_back();
      for (int to = 0; to < count; ++to) {
        row.push_back(detail::Query<symm_link_info_t>(symm_link_get_info, from, to));
      }
    }
    return topology;
  }

  std::vector<symm_gpu_info_t> gpus;                 // By ordinal.
  std::vector<std::vector<symm_link_info_t>> links;  // [from][to]
};

}  // namespace symm

#endif  // SYMM_TOPOLOGY_HPP_
