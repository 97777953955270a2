// Owning C++20 types over <symm/symm.h>, which documents each call. Errors are thrown as
// symm::Exception; destructors swallow them.
#ifndef SYMM_SYMM_HPP_
#define SYMM_SYMM_HPP_

#include <symm/symm.h>

#include <symm/collectives.hpp>
#include <symm/fused.hpp>
#include <symm/group.hpp>
#include <symm/memory.hpp>
#include <symm/signals.hpp>

#endif  // SYMM_SYMM_HPP_
