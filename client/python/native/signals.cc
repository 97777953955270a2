// Group's one-sided calls and signals.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <cmath>

#include "client/python/native/launcher.h"

namespace symm::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)
using nb::handle;

Timeout ReadTimeout(Seconds seconds) {
  if (seconds == INFINITY) return kNoDeadline;
  return Timeout(ReadSeconds("timeout", seconds).count());
}

SignalOp ReadSignalOp(Word op) {
  constexpr const char* kNames[] = {"set", "add"};
  return static_cast<SignalOp>(ReadChoice("op", op, kNames));
}

Location ReadSignal(Launcher& call, const Array& signal) {
  if (signal.type->carrier != DataType::kUint64 && signal.type->carrier != DataType::kInt64)
    Refuse(std::string("signal has dtype ") + signal.type->name + ": it must have uint64 or int64");
  if (signal.count() != 1) Refuse("signal must have one element: slice it, as in pad[3:4]");
  return call.Symmetric("signal", signal);
}

void PyPut(const GroupObject& group, const Array& to, handle source,
           const std::optional<Array>& signal, uint64_t value, Word op, handle stream) {
  Launcher call(group, stream);
  const Location target = call.Symmetric("to", to);
  const Data from = call.Input("source", source);
  Expect(from, *to.type, to.count(), "as many as `to`");
  if (!signal.has_value()) {
    call.Run([&](symm_stream_t on) { Put(target, from.address, from.bytes(), on); });
    return;
  }
  call.Run([&, word = ReadSignal(call, *signal), how = ReadSignalOp(op)](symm_stream_t on) {
    PutWithSignal(target, from.address, from.bytes(), word, value, how, on);
  });
}

void PyGet(const GroupObject& group, handle to, const Array& source, handle stream) {
  Launcher call(group, stream);
  const Location from = call.Symmetric("source", source);
  const Data target = call.Output("to", to);
  Expect(target, *source.type, source.count(), "as many as `source`");
  call.Run([&](symm_stream_t on) { Get(target.address, from, target.bytes(), on); });
}

void PySignal(const GroupObject& group, const Array& signal, uint64_t value, Word op,
              handle stream) {
  Launcher call(group, stream);
  call.Run([word = ReadSignal(call, signal), value, how = ReadSignalOp(op)](symm_stream_t on) {
    Signal(word, value, how, on);
  });
}

void PyWaitUntil(const GroupObject& group, const Array& signal, Word comparison, uint64_t value,
                 std::optional<int> source, Seconds timeout, handle stream) {
  constexpr const char* kNames[] = {"==", "!=", ">", "<=", "<", ">="};
  const auto how = static_cast<Comparison>(ReadChoice("comparison", comparison, kNames));
  Launcher call(group, stream);
  call.Run([&, word = ReadSignal(call, signal), limit = ReadTimeout(timeout)](symm_stream_t on) {
    WaitUntil(word, how, value, source.value_or(kAnyRank), on, limit);
  });
}

// `where` is the peer, if the call has one, and the channel.
template <auto kLaunch, typename... Where>
constexpr auto kOnChannel = [](const GroupObject& group, const WindowObject& window, Where... where,
                               Seconds timeout, handle stream) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): another thread may release it.
  const std::shared_ptr<SharedWindow> shared = window.Live();
  if (shared->group.get() != &group) Refuse("the window is of another group");
  Launcher(group, stream).Run([&, limit = ReadTimeout(timeout)](symm_stream_t on) {
    kLaunch(shared->window, where..., on, limit);
  });
};

}  // namespace

void BindSignals(GroupClass& groups) {
  const nb::kw_only rest;
  const auto stream = "stream"_a = nb::none();
  const auto timeout = "timeout"_a = nb::none();
  groups
      .def("put", PyPut, "to"_a, "source"_a, rest, "signal"_a = nb::none(), "value"_a = 1,
           "op"_a = "set", stream,
           "Copies any array to a symmetric one, such as `array.on(rank)`. Then sets, or adds to, "
           "a signal on the same rank.")
      .def("get", PyGet, "to"_a, "source"_a, rest, stream, "Copies a symmetric array to any other.")
      .def("signal", PySignal, "signal"_a, "value"_a, rest, "op"_a = "set", stream,
           "Sets, or adds to, a 64-bit word on any rank.")
      .def("wait_until", PyWaitUntil, "signal"_a, "comparison"_a, "value"_a, rest,
           "source"_a = nb::none(), timeout, stream,
           "Waits until a word of this rank's compares so, as unsigned, with the value. Fails when "
           "`source` has gone or, with none, when any rank has died.")
      .def("put_signal", kOnChannel<PutSignal, int, int>, "window"_a, "peer"_a, "channel"_a = 0,
           rest, timeout, stream,
           "Uses the window's pad as PyTorch does. Waits while the last one is pending.")
      .def("wait_signal", kOnChannel<WaitSignal, int, int>, "window"_a, "source"_a, "channel"_a = 0,
           rest, timeout, stream, "Waits for a signal, and takes it.")
      .def("signal_barrier", kOnChannel<SignalBarrier, int>, "window"_a, "channel"_a = 0, rest,
           timeout, stream, "Puts a signal to every peer, and takes one from each.");
}

}  // namespace symm::python
