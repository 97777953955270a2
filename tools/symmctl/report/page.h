#pragma once

#include <string>

#include "tools/symmctl/report/results.h"

namespace symm::ctl::report {

// A whole HTML document, which has no script and refers to no other file.
std::string RenderPage(const Results& results);

}  // namespace symm::ctl::report
