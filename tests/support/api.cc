#include "tests/support/api.h"

namespace symm::test {

std::string Said(symm_result_t result) {
  return result == SYMM_OK ? "SYMM_OK"
                           : std::string(symm_result_name(result)) + ": " + symm_last_error();
}

std::string Said(const std::function<void()>& call) {
  try {
    call();
    return "SYMM_OK";
  } catch (const Exception& error) {
    return std::string(symm_result_name(error.result())) + ": " + error.what();
  }
}

std::vector<Group> JoinAll(const Client& client, GroupOptions options) {
  std::vector<PendingGroup> pending;
  for (options.rank = 0; options.rank < options.size; ++options.rank) {
    pending.push_back(client.StartJoin(options));
  }
  std::vector<Group> groups;
  groups.reserve(pending.size());
  for (PendingGroup& each : pending) groups.push_back(each.Finish());
  return groups;
}

std::vector<Window> ShareAll(const Client& client, const std::vector<Group>& groups, uint64_t bytes,
                             const char* name) {
  std::vector<PendingWindow> pending;
  pending.reserve(groups.size());
  for (const Group& group : groups) {
    pending.push_back(group.StartRendezvous(client.Allocate(group.info().device, bytes), name));
  }
  std::vector<Window> windows;
  windows.reserve(pending.size());
  for (PendingWindow& each : pending) windows.push_back(each.Finish());
  return windows;
}

std::vector<Stream> StreamsFor(const std::vector<Group>& groups) {
  std::vector<Stream> streams;
  streams.reserve(groups.size());
  for (const Group& group : groups) streams.emplace_back(group.info().device);
  return streams;
}

Bytes Download(const Stream& stream, const void* from, size_t bytes) {
  Bytes copy(bytes);
  stream.Synchronize();
  stream.Copy(copy.data(), from, bytes);
  stream.Synchronize();
  return copy;
}

void Upload(const Stream& stream, void* to, const Bytes& bytes) {
  stream.Copy(to, bytes.data(), bytes.size());
  stream.Synchronize();
}

void Seat::Load(const Case& call) const {
  Upload(stream, input.data(), call.InputImage(group.rank()));
  if (!call.in_place) Upload(stream, output.data(), call.BlankImage());
}

void Seat::Launch(const Case& call, symm_stream_t on) const {
  const Window& target = call.in_place ? input : output;
  const size_t from = call.InputOffset(group.rank());
  const size_t to = call.OutputOffset(group.rank());
  const CallOptions options{call.algorithm, call.blocks};
  if (call.on_windows) {
    AllReduce({input, from}, {target, to}, call.count, call.type, Reduction::kSum, on, options);
  } else {
    group.AllReduce(static_cast<char*>(input.data()) + from, static_cast<char*>(target.data()) + to,
                    call.count, call.type, Reduction::kSum, on, options);
  }
}

std::string Seat::Verify(const Case& call) const {
  group.Synchronize(stream.get());
  const size_t room = Case::Room(call.bytes());
  std::string problem =
      Difference(call.type, Download(stream, (call.in_place ? input : output).data(), room),
                 call.ExpectedImage(group.rank(), group.size()));
  if (!call.in_place && Download(stream, input.data(), room) != call.InputImage(group.rank())) {
    problem += "; the input changed";
  }
  if (problem.empty()) return problem;
  return "rank " + std::to_string(group.rank()) + ", " + call.Describe() + ": " + problem + "\n";
}

Team::Team(const Client& client, const GroupOptions& options, size_t max_bytes)
    : groups(JoinAll(client, options)),
      streams(StreamsFor(groups)),
      inputs(ShareAll(client, groups, Case::Room(max_bytes), "input")),
      outputs(ShareAll(client, groups, Case::Room(max_bytes), "output")) {}

void Team::Load(const Case& call) const {
  for (size_t rank = 0; rank < groups.size(); ++rank) (*this)[rank].Load(call);
}

void Team::Launch(const Case& call) const {
  for (size_t rank = 0; rank < groups.size(); ++rank)
    (*this)[rank].Launch(call, streams[rank].get());
}

std::string Team::Verify(const Case& call) const {
  std::string problems;
  for (size_t rank = 0; rank < groups.size(); ++rank) problems += (*this)[rank].Verify(call);
  return problems;
}

std::string Team::Run(const Case& call) const {
  Load(call);
  Launch(call);
  return Verify(call);
}

}  // namespace symm::test
