// Group's collectives, sends and receives.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <symm/abi/limits.h>

#include <algorithm>

#include "client/python/native/launcher.h"

namespace symm::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)
using nb::handle;
using Counts = std::optional<std::vector<uint64_t>>;
using Scale = std::optional<double>;
using Transfers = std::vector<std::pair<nb::object, int>>;

constexpr const char* kSameSize = "as many as the input";
constexpr const char* kAPartEach = "a part for each rank";
constexpr const char* kOwnCount = "this rank's count";
constexpr const char* kSumOfCounts = "the sum of the counts";

CallOptions ReadOptions(Word algorithm, uint32_t blocks, Scale scale = {}) {
  static const std::vector<const char*> kAlgorithms = [] {
    std::vector<const char*> names;
    for (int each = 0; symm_algorithm_name(each) != nullptr; ++each)
      names.push_back(symm_algorithm_name(each));
    return names;
  }();
  return {static_cast<Algorithm>(ReadChoice("algorithm", algorithm, kAlgorithms)), blocks,
          scale.value_or(0)};
}

Reduction ReadReduction(Word op, Scale scale, const ElementType& type) {
  using enum Reduction;
  constexpr const char* kNames[] = {"sum", "avg", "prod", "min", "max", "and", "or", "xor"};
  constexpr Reduction kValues[] = {kSum, kAverage, kProduct, kMin, kMax, kAnd, kOr, kXor};
  const Reduction reduction = kValues[ReadChoice("op", op, kNames)];
  if (scale.has_value() && reduction != kSum) Refuse("scale needs op \"sum\"");
  return ReductionOfCarriers(type, scale.has_value() ? kScaledSum : reduction);
}

// Counts of elements, as counts of their carriers.
struct Cut {
  Cut(const char* role, const std::vector<uint64_t>& given, const GroupObject& group,
      const ElementType& type) {
    if (std::cmp_not_equal(given.size(), group.size()) ||
        std::ranges::max(given) > abi::kMaxBytes) {
      Refuse(std::string(role) + " needs a count, under 16 Ti, for each of the " +
             std::to_string(group.size()) + " ranks");
    }
    own = given[group.rank()];
    for (const uint64_t count : given) {
      total += count;
      carriers.push_back(count * type.carriers);
    }
  }

  std::vector<uint64_t> carriers;
  uint64_t own = 0;
  uint64_t total = 0;
};

void PyAllReduce(const GroupObject& group, handle input, handle output, Word op, Scale scale,
                 Word algorithm, uint32_t blocks, handle stream) {
  Launcher call(group, stream);
  const Data in = output.is_none() ? call.Output("input", input) : call.Input("input", input);
  const Data out = output.is_none() ? in : call.Output("output", output);
  Expect(out, *in.type, in.count, kSameSize);
  call.Run(AllReduce, in, out, ReadOptions(algorithm, blocks, scale), in.carriers(),
           in.type->carrier, ReadReduction(op, scale, *in.type));
}

void PyReduce(const GroupObject& group, handle input, handle output, int root, Word op, Scale scale,
              Word algorithm, uint32_t blocks, handle stream) {
  Launcher call(group, stream);
  const Data in = call.Input("input", input);
  const Data out = call.Output("output", output.is_none() ? input : output, root == group.rank());
  Expect(out, *in.type, in.count, kSameSize);
  call.Run(Reduce, in, out, ReadOptions(algorithm, blocks, scale), in.carriers(), in.type->carrier,
           ReadReduction(op, scale, *in.type), root);
}

void PyBroadcast(const GroupObject& group, handle array, int root, Word algorithm, uint32_t blocks,
                 handle stream) {
  Launcher call(group, stream);
  const Data data = root == group.rank() ? call.Input("array", array) : call.Output("array", array);
  call.Run(Broadcast, data, data, ReadOptions(algorithm, blocks), data.carriers(),
           data.type->carrier, root);
}

void PyAllGather(const GroupObject& group, handle input, handle output, const Counts& counts,
                 Word algorithm, uint32_t blocks, handle stream) {
  Launcher call(group, stream);
  const Data in = call.Input("input", input);
  const Data out = call.Output("output", output);
  const CallOptions options = ReadOptions(algorithm, blocks);
  if (!counts.has_value()) {
    Expect(out, *in.type, in.count * group.size(), kAPartEach);
    return call.Run(AllGather, in, out, options, in.carriers(), in.type->carrier);
  }
  const Cut cut("counts", *counts, group, *in.type);
  Expect(in, *in.type, cut.own, kOwnCount);
  Expect(out, *in.type, cut.total, kSumOfCounts);
  call.Run(AllGatherV, in, out, options, Parts{cut.carriers}, in.type->carrier);
}

void PyReduceScatter(const GroupObject& group, handle input, handle output, const Counts& counts,
                     Word op, Scale scale, Word algorithm, uint32_t blocks, handle stream) {
  Launcher call(group, stream);
  const Data in = call.Input("input", input);
  const Data out = call.Output("output", output);
  const Reduction how = ReadReduction(op, scale, *out.type);
  const CallOptions options = ReadOptions(algorithm, blocks, scale);
  if (!counts.has_value()) {
    Expect(in, *out.type, out.count * group.size(), kAPartEach);
    return call.Run(ReduceScatter, in, out, options, out.carriers(), out.type->carrier, how);
  }
  const Cut cut("counts", *counts, group, *out.type);
  Expect(in, *out.type, cut.total, kSumOfCounts);
  Expect(out, *out.type, cut.own, kOwnCount);
  call.Run(ReduceScatterV, in, out, options, Parts{cut.carriers}, out.type->carrier, how);
}

void PyGather(const GroupObject& group, handle input, handle output, int root, Word algorithm,
              uint32_t blocks, handle stream) {
  Launcher call(group, stream);
  const Data in = call.Input("input", input);
  const Data out = call.Output("output", output, root == group.rank());
  Expect(out, *in.type, in.count * group.size(), kAPartEach);
  call.Run(Gather, in, out, ReadOptions(algorithm, blocks), in.carriers(), in.type->carrier, root);
}

void PyScatter(const GroupObject& group, handle input, handle output, int root, Word algorithm,
               uint32_t blocks, handle stream) {
  Launcher call(group, stream);
  const Data in = call.Input("input", input, root == group.rank());
  const Data out = call.Output("output", output);
  Expect(in, *out.type, out.count * group.size(), kAPartEach);
  call.Run(Scatter, in, out, ReadOptions(algorithm, blocks), out.carriers(), out.type->carrier,
           root);
}

void PyAllToAll(const GroupObject& group, handle input, handle output, const Counts& send_counts,
                const Counts& receive_counts, Word algorithm, uint32_t blocks, handle stream) {
  Launcher call(group, stream);
  const Data in = call.Input("input", input);
  const Data out = call.Output("output", output);
  const CallOptions options = ReadOptions(algorithm, blocks);
  if (!send_counts.has_value() && !receive_counts.has_value()) {
    Expect(in, *in.type, in.count / group.size() * group.size(), "or another multiple of the size");
    Expect(out, *in.type, in.count, kSameSize);
    return call.Run(AllToAll, in, out, options, in.carriers() / group.size(), in.type->carrier);
  }
  const Cut sends("send_counts", send_counts.value_or(Counts::value_type()), group, *in.type);
  const Cut receives("receive_counts", receive_counts.value_or(Counts::value_type()), group,
                     *in.type);
  Expect(in, *in.type, sends.total, kSumOfCounts);
  Expect(out, *in.type, receives.total, kSumOfCounts);
  call.Run(AllToAllV, in, out, options, Parts{sends.carriers}, Parts{receives.carriers},
           in.type->carrier);
}

void SendReceive(const GroupObject& group, const Transfers& sends, const Transfers& receives,
                 handle stream) {
  Launcher call(group, stream);
  Batch batch;
  for (const auto& [array, peer] : sends) {
    const Data data = call.Input("an array to send", array);
    batch.Send(data.address, data.carriers(), data.type->carrier, peer);
  }
  for (const auto& [array, peer] : receives) {
    const Data data = call.Output("an array to receive into", array);
    batch.Receive(data.address, data.carriers(), data.type->carrier, peer);
  }
  call.Run([&](symm_stream_t on) { batch.Launch(group.get(), on); });
}

template <typename Function, typename... Arguments>
void Define(GroupClass& groups, const char* name, Function function, const char* doc,
            const Arguments&... arguments) {
  groups.def(name, function, arguments..., "algorithm"_a = "auto", "blocks"_a = 0,
             "stream"_a = nb::none(), doc);
}

}  // namespace

void BindCollectives(GroupClass& groups) {
  const auto none = [](const char* name) { return nb::arg(name) = nb::none(); };
  const nb::kw_only rest;
  Define(groups, "all_reduce", PyAllReduce, "In place, unless there is an output.", "input"_a,
         none("output"), rest, "op"_a = "sum", none("scale"));
  Define(groups, "reduce", PyReduce, "Only the root's output, or else its input, is written.",
         "input"_a, none("output"), rest, "root"_a, "op"_a = "sum", none("scale"));
  Define(groups, "broadcast", PyBroadcast, "Every rank's array gets the root's.", "array"_a, rest,
         "root"_a);
  Define(groups, "all_gather", PyAllGather, "Part r of every output gets rank r's input.",
         "input"_a, "output"_a, rest, none("counts"));
  Define(groups, "reduce_scatter", PyReduceScatter,
         "Rank r's output gets part r of every input, reduced.", "input"_a, "output"_a, rest,
         none("counts"), "op"_a = "sum", none("scale"));
  Define(groups, "gather", PyGather, "As all_gather, but only the root needs an output.", "input"_a,
         "output"_a.none(), rest, "root"_a);
  Define(groups, "scatter", PyScatter, "Rank r's output gets part r of the root's input.",
         "input"_a.none(), "output"_a, rest, "root"_a);
  Define(groups, "all_to_all", PyAllToAll,
         "Part s of rank r's output gets part r of rank s's input.", "input"_a, "output"_a, rest,
         none("send_counts"), none("receive_counts"));
  groups
      .def(
          "barrier",
          [](const GroupObject& group, handle stream) {
            Launcher(group, stream).Run([&](symm_stream_t on) { group.get().Barrier(on); });
          },
          rest, none("stream"))
      .def(
          "send",
          [](const GroupObject& group, const nb::object& array, int peer, handle stream) {
            SendReceive(group, {{array, peer}}, {}, stream);
          },
          "array"_a, "peer"_a, rest, none("stream"), "May wait for the receive.")
      .def(
          "receive",
          [](const GroupObject& group, const nb::object& array, int peer, handle stream) {
            SendReceive(group, {}, {{array, peer}}, stream);
          },
          "array"_a, "peer"_a, rest, none("stream"))
      .def("send_receive", SendReceive, "sends"_a = nb::tuple(), "receives"_a = nb::tuple(), rest,
           none("stream"), "Pairs of an array and a peer, which all make progress together.");
}

}  // namespace symm::python
