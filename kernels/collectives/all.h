// The algorithms that kernels/catalog.h lists.
#pragma once

#include "kernels/collectives/any_reduction.h"
#include "kernels/collectives/barrier.h"
#include "kernels/collectives/multimem.h"
#include "kernels/collectives/one_shot.h"
#include "kernels/collectives/pull_uneven.h"
#include "kernels/collectives/push.h"
#include "kernels/collectives/push_parts.h"
#include "kernels/collectives/push_two_shot.h"
#include "kernels/collectives/signal.h"
#include "kernels/collectives/staged_one_shot.h"
#include "kernels/collectives/staged_parts.h"
#include "kernels/collectives/staged_two_shot.h"
#include "kernels/collectives/transfer.h"
#include "kernels/collectives/two_shot.h"
#include "kernels/collectives/window_parts.h"
