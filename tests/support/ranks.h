#pragma once

#include <gtest/gtest.h>

#include <csignal>
#include <utility>

#include "tests/support/programs.h"

namespace symm::test {

using Steps = std::vector<std::string>;

// Processes of member_program, by rank.
class Ranks {
 public:
  void Append(Child& rank) { ranks_.push_back(&rank); }
  int count() const { return static_cast<int>(ranks_.size()); }
  Child& operator[](int rank) const { return *ranks_[rank]; }

  // What each has printed when all have reached `hold=number`.
  std::vector<std::string> Held(int number = 0) const {
    std::vector<std::string> outputs;
    for (const Child* rank : ranks_) {
      EXPECT_TRUE(rank->Prints("holding " + std::to_string(number)))
          << rank->output() << rank->errors();
      outputs.push_back(rank->output());
    }
    return outputs;
  }

  void Resume() const {
    for (const Child* rank : ranks_) rank->Signal(SIGUSR1);
  }

  // What each has printed by its end. One that is killed is left out.
  std::vector<std::string> Finish(int victim = -1) const {
    std::vector<std::string> outputs;
    for (int rank = 0; std::cmp_less(rank, ranks_.size()); ++rank) {
      EXPECT_EQ(ranks_[rank]->Wait(), rank == victim ? 128 + SIGKILL : 0) << ranks_[rank]->errors();
      if (rank != victim) outputs.push_back(ranks_[rank]->output());
    }
    return outputs;
  }

 private:
  std::vector<Child*> ranks_;
};

}  // namespace symm::test
