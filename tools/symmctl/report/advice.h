// What the results mean for the node's owner.
#pragma once

#include <string>
#include <vector>

#include "tools/symmctl/report/results.h"

namespace symm::ctl::report {

struct Advice {
  doctor::Result severity;
  std::string problem;  // With no full stop.
  std::string fix;      // Sentences, with commands in backquotes.
};

// One sentence.
std::string Verdict(const Results& results);
// The failures come first.
std::vector<Advice> AdviceFor(const Results& results);
// Whether what `tune` would choose is faster by more than noise.
bool TuningHelps(const Point& point);

}  // namespace symm::ctl::report
