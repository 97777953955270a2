// The algorithms that kernels/catalog.h lists.
#pragma once

#include "kernels/collectives/barrier.h"
#include "kernels/collectives/one_shot.h"
#include "kernels/collectives/push.h"
#include "kernels/collectives/push_two_shot.h"
#include "kernels/collectives/staged_one_shot.h"
#include "kernels/collectives/staged_two_shot.h"
#include "kernels/collectives/two_shot.h"
