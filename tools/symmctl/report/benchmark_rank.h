#pragma once

#include "tools/symmctl/report/options.h"
#include "tools/symmctl/report/results.h"

namespace symm::ctl::report {

// One rank of a contender's job, started as by `symmctl run`. Rank 0 prints a line of
// CurveProgress for each point. A rank that fails, or stops early, prints a doctor::Finding.
void RunBenchmarkRank(const Options& options, Contender contender);

}  // namespace symm::ctl::report
