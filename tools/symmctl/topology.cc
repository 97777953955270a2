#include "tools/symmctl/topology.h"

#include <absl/strings/str_cat.h>

#include <iostream>
#include <map>
#include <symm/topology.hpp>

#include "output.pb.h"
#include "platform/gpu/nvml.h"
#include "platform/text.h"
#include "tools/symmctl/json.h"
#include "tools/symmctl/table.h"

namespace symm::ctl {
namespace {

using absl::StrCat;

// Empty if fabric handles work.
std::string WhyNoFabric(int gpu) {
  return symm_gpu_probe_fabric(gpu) == SYMM_OK ? "" : symm_last_error();
}

void SetCountOrNull(int count, google::protobuf::Value* value) {
  value->set_null_value(google::protobuf::NULL_VALUE);
  if (count >= 0) value->set_number_value(count);
}

void PrintJson(const Topology& topology) {
  output::Topology all;
  for (int ordinal = 0; std::cmp_less(ordinal, topology.gpus.size()); ++ordinal) {
    const symm_gpu_info_t& gpu = topology.gpus[ordinal];
    output::Topology::Gpu& shown = *all.add_gpus();
    shown.set_ordinal(ordinal);
    shown.set_uuid(gpu.uuid);
    shown.set_name(Printable(gpu.name));
    SetCountOrNull(gpu.nvlinks, shown.mutable_nvlinks());
    SetCountOrNull(gpu.switch_nvlinks, shown.mutable_switch_nvlinks());
    shown.set_multicast(gpu.multicast != 0);
    shown.set_no_fabric(WhyNoFabric(ordinal));
    shown.set_fabric(shown.no_fabric().empty());
    auto& access = *all.add_peer_access();
    auto& atomics = *all.add_native_atomics();
    auto& nvlinks = *all.add_nvlinks();
    for (const symm_link_info_t& link : topology.links[ordinal]) {
      access.add_values()->set_bool_value(link.peer_access != 0);
      atomics.add_values()->set_bool_value(link.native_atomics != 0);
      SetCountOrNull(link.nvlinks, nvlinks.add_values());
    }
  }
  std::cout << ToJson(all) << '\n';
}

void PrintGpus(const Topology& topology) {
  Table table({">GPU", "UUID", "NAME", "NVLINKS", "MULTICAST", "FABRIC"});
  std::map<std::string, std::vector<int>> notes;
  for (int ordinal = 0; std::cmp_less(ordinal, topology.gpus.size()); ++ordinal) {
    const symm_gpu_info_t& gpu = topology.gpus[ordinal];
    const std::string no_fabric = WhyNoFabric(ordinal);
    table.Add({StrCat(ordinal), gpu.uuid, gpu.name, NvLinksCell(gpu),
               gpu.multicast != 0 ? "yes" : "no", no_fabric.empty() ? "yes" : "no"});
    if (!no_fabric.empty()) notes["no fabric handles: " + no_fabric].push_back(ordinal);
    if (gpu.nvlinks < 0) {
      notes[StrCat("NVLinks unknown: ", nvml::WiringOf(gpu.uuid).status().message())].push_back(
          ordinal);
    }
  }
  for (const auto& [note, gpus] : notes) table.Note(StrCat("GPU ", NumberList(gpus), ": ", note));
  table.Print(std::cout);
}

void PrintMatrix(const Topology& topology) {
  std::vector<std::string> headings = {"FROM"};
  for (size_t to = 0; to < topology.gpus.size(); ++to) headings.push_back(StrCat(">GPU", to));
  Table table(headings);
  for (size_t from = 0; from < topology.gpus.size(); ++from) {
    std::vector<std::string> row = {StrCat("GPU", from)};
    for (const symm_link_info_t& link : topology.links[from]) row.push_back(LinkCell(link));
    row[1 + from] = "-";
    table.Add(row);
  }
  table.Note(kLinkLegend);
  table.Print(std::cout);
}

}  // namespace

std::string NvLinksCell(const symm_gpu_info_t& gpu) {
  if (gpu.nvlinks < 0) return "?";
  return gpu.switch_nvlinks > 0 ? StrCat(gpu.nvlinks, " (", gpu.switch_nvlinks, " switched)")
                                : StrCat(gpu.nvlinks);
}

std::string LinkCell(const symm_link_info_t& link) {
  if (link.peer_access == 0) return "none";
  if (link.nvlinks < 0) return "peer";
  return link.nvlinks == 0 ? "PCIe" : StrCat("NV", link.nvlinks);
}

absl::Status ShowTopology(bool json) {
  const Topology topology = Topology::Read();
  if (json) {
    PrintJson(topology);
  } else if (topology.gpus.empty()) {
    std::cout << "No GPU: " << symm_last_error() << '\n';
  } else {
    PrintGpus(topology);
    if (topology.gpus.size() > 1) {
      std::cout << '\n';
      PrintMatrix(topology);
    }
  }
  return absl::OkStatus();
}

}  // namespace symm::ctl
