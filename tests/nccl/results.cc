// Runs every collective, type and reduction on whichever libnccl is loaded, checks each result, and
// prints a digest of it. The numbers are so small that any order of summing gives the same bits.
//
//   symmctl run -n 2|4 [--nccl] -- nccl_results ID_FILE [LARGE_COUNT]

#include <cmath>
#include <cstring>
#include <iostream>
#include <string_view>

#include "tests/nccl/program.h"

namespace symm::test {
namespace {

using Bytes = std::vector<char>;

struct Type {
  const char* name;
  ncclDataType_t id;
  size_t bytes;
  bool is_signed;
  int fraction_bits = 0;  // Of a float.

  uint64_t Encode(double value) const {
    if (fraction_bits == 0) return static_cast<int64_t>(value);
    if (value == 0) return 0;
    const int sign_bit = static_cast<int>(bytes * 8) - 1;
    const int bias = (1 << (sign_bit - fraction_bits - 1)) - 1;
    const int exponent = std::ilogb(value);
    const auto fraction = static_cast<uint64_t>(
        std::ldexp(std::ldexp(std::abs(value), -exponent) - 1, fraction_bits));
    return (value < 0 ? uint64_t{1} << sign_bit : 0) |
           static_cast<uint64_t>(exponent + bias) << fraction_bits | fraction;
  }
};

constexpr Type kTypes[] = {
    {"int8", ncclInt8, 1, true},          {"uint8", ncclUint8, 1, false},
    {"int32", ncclInt32, 4, true},        {"uint32", ncclUint32, 4, false},
    {"int64", ncclInt64, 8, true},        {"uint64", ncclUint64, 8, false},
    {"half", ncclFloat16, 2, true, 10},   {"float", ncclFloat32, 4, true, 23},
    {"double", ncclFloat64, 8, true, 52}, {"bfloat16", ncclBfloat16, 2, true, 7},
    {"e4m3", ncclFloat8e4m3, 1, true, 3}, {"e5m2", ncclFloat8e5m2, 1, true, 2}};
// The first five are in the order of ncclRedOp_t.
constexpr std::string_view kReductions[] = {"sum", "prod",        "max",          "min",
                                            "avg", "host_premul", "device_premul"};
constexpr std::string_view kOperations[] = {"all_reduce", "reduce_scatter", "reduce", "all_gather",
                                            "all_to_all", "broadcast",      "bcast",  "gather",
                                            "scatter",    "send_recv"};
constexpr std::string_view kModes[] = {"apart", "in_place", "graph", "window"};
constexpr size_t kPeriod = 251;
constexpr size_t kSmallCount = 1021;
constexpr char kUntouched = 0x5a;

struct Case {
  std::string_view operation;
  const Type& type;
  std::string_view reduction;
  std::string_view mode;
  size_t count;
  int size;

  bool Is(auto... names) const { return ((operation == names) || ...); }
  int root() const { return size - 1; }
  size_t InputParts() const { return Is("reduce_scatter", "all_to_all", "scatter") ? size : 1; }
  size_t OutputParts() const { return Is("all_gather", "all_to_all", "gather") ? size : 1; }
  static double Weight(int rank) { return 1 + (rank % 2); }

  double Input(int rank, size_t index) const {
    const auto mixed =
        static_cast<int>((((index % kPeriod) + 1) * (rank + 3) * 2654435761U >> 13) % 1000);
    if (reduction == "prod") return mixed % 3 != 0 ? mixed % 3 : type.is_signed ? -1 : 3;
    const int most = type.bytes == 1 && type.fraction_bits != 0 ? 1 : 9;
    return type.is_signed ? (mixed % ((2 * most) + 1)) - most : mixed % (most + 1);
  }

  double Reduced(size_t index) const {
    const bool weighted = reduction.ends_with("premul");
    double total = Input(0, index);
    for (int rank = 1; rank < size; ++rank) {
      const double value = Input(rank, index) * (weighted ? Weight(rank) : 1);
      if (reduction == "max" || reduction == "min") {
        total = reduction == "max" ? std::max(total, value) : std::min(total, value);
      } else {
        total = reduction == "prod" ? total * value : total + value;
      }
    }
    return reduction == "avg" ? total / size : total;
  }

  double Output(int rank, int part, size_t index) const {
    const size_t at = index + (InputParts() > 1 ? rank * count : 0);
    if (!reduction.empty()) return Reduced(at);
    if (Is("send_recv")) return Input((rank + size - 1) % size, at);
    return Input(OutputParts() > 1 ? part : root(), at);
  }

  Bytes Fill(size_t parts, const std::function<double(int, size_t)>& value) const {
    Bytes bytes(parts * count * type.bytes);
    for (size_t part = 0; part < parts; ++part) {
      std::vector<uint64_t> period(kPeriod);
      for (size_t i = 0; i < kPeriod; ++i)
        period[i] = type.Encode(value(static_cast<int>(part), i));
      for (size_t i = 0; i < count; ++i)
        std::memcpy(&bytes[((part * count) + i) * type.bytes], &period[i % kPeriod], type.bytes);
    }
    return bytes;
  }
};

class Runner {
 public:
  Runner(const char* id_file, size_t most)
      : me_(id_file), room_(((most * 8 * me_.size / 4096) + 2) * 4096) {
    plain_ = NewMemory(2 * room_);
    scalar_ = NewMemory(8);
    Check(ncclMemAlloc(&shared_, 2 * room_));
    Check(ncclCommWindowRegister(me_.comm, shared_, 2 * room_, &window_, NCCL_WIN_COLL_SYMMETRIC));
  }

  int size() const { return me_.size; }

  bool Run(const Case& call) const {
    const size_t part = call.count * call.type.bytes;
    char* in = call.mode == "window" ? static_cast<char*>(shared_) : plain_;
    char* out = in + room_;
    const bool receives = !call.Is("reduce", "gather") || me_.rank == call.root();
    Bytes expected = call.Fill(call.OutputParts(),
                               [&](int from, size_t i) { return call.Output(me_.rank, from, i); });
    if (call.mode == "in_place" || call.Is("bcast")) {
      in = out + (call.OutputParts() > 1 ? me_.rank * part : 0);
      if (call.InputParts() > 1) out += me_.rank * part;
    } else {
      expected.push_back(kUntouched);
      Write(out, Bytes(expected.size(), kUntouched), me_.stream);
    }
    Write(in,
          call.Fill(call.InputParts(),
                    [&](int to, size_t i) { return call.Input(me_.rank, (to * call.count) + i); }),
          me_.stream);

    std::optional<Replay> replay;
    const auto issue = [&] {
      Reducing(call, [&](ncclRedOp_t op) { Issue(call, in, receives ? out : nullptr, op); });
    };
    Write(scalar_, std::vector{call.mode == "graph" ? 0 : WeightBits(call)}, me_.stream);
    if (call.mode == "graph") {
      replay.emplace(me_.stream, issue);
      Write(scalar_, std::vector{WeightBits(call)}, me_.stream);
      replay->Launch(me_.stream);
    } else {
      issue();
    }
    const Bytes got = Read<char>(out, expected.size(), me_.stream);
    const std::string name =
        absl::StrFormat("%s %s %s %s %d", std::string(call.operation), call.type.name,
                        std::string(call.reduction), std::string(call.mode), call.count);
    if (me_.rank == call.root())
      absl::PrintF("%s: %016x\n", name, std::hash<std::string_view>()({got.data(), got.size()}));
    if (!receives || got == expected) return true;
    absl::FPrintF(stderr, "rank %d is wrong in %s\n", me_.rank, name);
    return false;
  }

  void Close() const {
    Check(ncclCommWindowDeregister(me_.comm, window_));
    Check(ncclMemFree(shared_));
    Check(ncclCommFinalize(me_.comm));
    Check(ncclCommDestroy(me_.comm));
  }

 private:
  uint64_t WeightBits(const Case& call) const { return call.type.Encode(Case::Weight(me_.rank)); }

  void Reducing(const Case& call, const std::function<void(ncclRedOp_t)>& use) const {
    auto op =
        static_cast<ncclRedOp_t>(std::ranges::find(kReductions, call.reduction) - kReductions);
    if (!call.reduction.ends_with("premul")) return use(op);
    uint64_t bits = WeightBits(call);
    const bool on_host = call.reduction == "host_premul";
    Check(ncclRedOpCreatePreMulSum(&op, on_host ? &bits : static_cast<void*>(scalar_), call.type.id,
                                   on_host ? ncclScalarHostImmediate : ncclScalarDevice, me_.comm));
    use(op);
    Check(ncclRedOpDestroy(op, me_.comm));
  }

  void Issue(const Case& call, const char* in, char* out, ncclRedOp_t op) const {
    const size_t count = call.count;
    const ncclDataType_t type = call.type.id;
    const int root = call.root();
    ncclComm_t comm = me_.comm;
    cudaStream_t stream = me_.stream;
    if (call.Is("all_reduce")) Check(ncclAllReduce(in, out, count, type, op, comm, stream));
    if (call.Is("reduce_scatter")) Check(ncclReduceScatter(in, out, count, type, op, comm, stream));
    if (call.Is("reduce")) Check(ncclReduce(in, out, count, type, op, root, comm, stream));
    if (call.Is("all_gather")) Check(ncclAllGather(in, out, count, type, comm, stream));
    if (call.Is("all_to_all")) Check(ncclAlltoAll(in, out, count, type, comm, stream));
    if (call.Is("broadcast")) Check(ncclBroadcast(in, out, count, type, root, comm, stream));
    if (call.Is("bcast")) Check(ncclBcast(out, count, type, root, comm, stream));
    if (call.Is("gather")) Check(ncclGather(in, out, count, type, root, comm, stream));
    if (call.Is("scatter")) Check(ncclScatter(in, out, count, type, root, comm, stream));
    if (!call.Is("send_recv")) return;
    Check(ncclGroupStart());
    Check(ncclSend(in, count, type, (me_.rank + 1) % size(), comm, stream));
    Check(ncclRecv(out, count, type, (me_.rank + size() - 1) % size(), comm, stream));
    Check(ncclGroupEnd());
  }

  Rank me_;
  size_t room_;
  char* plain_;
  char* scalar_;
  void* shared_ = nullptr;
  ncclWindow_t window_ = nullptr;
};

int CountWrong(const Runner& runner, std::string_view operation, const Type& type,
               std::string_view reduction, size_t large) {
  int wrong = 0;
  const auto run = [&](std::string_view mode, size_t count) {
    wrong += runner.Run({operation, type, reduction, mode, count, runner.size()}) ? 0 : 1;
  };
  for (const std::string_view mode : kModes) {
    if (mode != "in_place" || (operation != "all_to_all" && operation != "send_recv"))
      run(mode, kSmallCount);
  }
  if (large != 0) run(type.is_signed ? "apart" : "window", large);
  return wrong;
}

int Main(const char* id_file, size_t large) {
  const Runner runner(id_file, std::max(large, kSmallCount));
  int wrong = 0;
  for (const std::string_view operation : kOperations) {
    for (const Type& type : kTypes) {
      if (operation.find("reduce") == std::string_view::npos) {
        wrong += CountWrong(runner, operation, type, "", large);
        continue;
      }
      for (const std::string_view reduction : kReductions)
        wrong += CountWrong(runner, operation, type, reduction, large);
    }
  }
  runner.Close();
  return wrong == 0 ? 0 : 1;
}

}  // namespace
}  // namespace symm::test

int main(int argc, char** argv) {
  try {
    if (argc < 2) throw std::runtime_error("usage: nccl_results ID_FILE [LARGE_COUNT]");
    return symm::test::Main(argv[1], argc > 2 ? std::stoul(argv[2]) : 0);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
