// Seeded random all-reduces, the same on every rank.
#pragma once

#include <random>
#include <sstream>

#include "tests/support/reference.h"

namespace symm::test {

struct Case {
  // Bytes on either side of a message that must keep their value.
  static constexpr size_t kGuard = 64;
  static constexpr std::byte kGuardValue{0x5a};

  uint64_t seed = 0;
  DataType type = DataType::kFloat32;
  size_t count = 0;
  Algorithm algorithm = Algorithm::kAuto;
  uint32_t blocks = 0;
  bool on_windows = true;
  bool in_place = false;
  size_t input_shift = 0;  // In elements, from a multiple of 16 bytes.
  size_t output_shift = 0;

  static Case Random(uint64_t seed, size_t max_bytes, uint32_t max_blocks) {
    std::mt19937_64 random(seed);
    Case drawn{.seed = seed};
    drawn.type = static_cast<DataType>(1 + (random() % 3));
    const size_t scale = max_bytes >> (random() % std::bit_width(max_bytes));
    drawn.count = (random() % 3 == 0 ? scale : random() % (scale + 1)) / SizeOf(drawn.type);
    drawn.algorithm = static_cast<Algorithm>(random() % 5);
    drawn.blocks = static_cast<uint32_t>(random() % 3 == 0 ? 0 : 1 + (random() % max_blocks));
    drawn.on_windows = random() % 2 == 0;
    drawn.in_place = random() % 2 == 0;
    drawn.input_shift = random() % 3 == 0 ? random() % 8 : 0;
    drawn.output_shift = random() % 3 == 0 ? random() % 8 : 0;
    return drawn;
  }

  // Room for any case of up to `max_bytes`.
  static size_t Room(size_t max_bytes) { return max_bytes + (3 * kGuard); }

  size_t bytes() const { return count * SizeOf(type); }
  size_t InputOffset(int rank) const { return Offset(input_shift, rank); }
  size_t OutputOffset(int rank) const {
    return Offset(in_place ? input_shift : output_shift, rank);
  }

  // The start of a buffer that has `message` at `offset`, and guard bytes around it.
  Bytes Image(const Bytes& message, size_t offset) const {
    Bytes image(Room(bytes()), kGuardValue);
    std::ranges::copy(message, image.begin() + static_cast<ptrdiff_t>(offset));
    return image;
  }
  Bytes InputImage(int rank) const {
    return Image(InputOf(type, seed, rank, count), InputOffset(rank));
  }
  Bytes BlankImage() const { return Image({}, 0); }
  Bytes ExpectedImage(int rank, int ranks) const {
    return Image(ExpectedSum(type, seed, ranks, count), OutputOffset(rank));
  }

  std::string Describe() const {
    std::ostringstream text;
    text << "seed " << seed << ": type " << static_cast<int>(type) << ", count " << count
         << ", algorithm " << static_cast<int>(algorithm) << ", blocks " << blocks
         << (on_windows ? ", windows" : ", pointers") << (in_place ? ", in place" : "")
         << ", shifts " << input_shift << " and " << output_shift;
    return text.str();
  }

 private:
  // Ordinary pointers may be aligned differently on each rank.
  size_t Offset(size_t shift, int rank) const {
    return kGuard + ((on_windows ? shift : shift * rank % 8) * SizeOf(type));
  }
};

}  // namespace symm::test
