// An action makes the requests that the library would make next, on all or some ranks of a group,
// and now and then spoils one.
#pragma once

#include "tests/fuzz/world.h"

namespace symm::fuzz {

// Takes one of the actions below.
void TakeAnyAction(World& world);
// Has every client go, and checks that the daemons keep nothing of them.
void Finish(World& world);

// group_actions.cc
void SendJoin(World& world, Actor& actor, v1::JoinRequest request, bool shrink = false);
void Join(World& world);
void Regroup(World& world);
void Split(World& world);
void Depart(World& world);
void Withdraw(World& world);
void Die(World& world);

// window_actions.cc
void Offer(World& world);
void Confirm(World& world);
void MakeWindow(World& world);
void Fetch(World& world);
void Multicast(World& world);
void Release(World& world);
void Export(World& world);
void Retain(World& world);

// operator_actions.cc
void Operate(World& world);
void List(World& world);
void Scribble(World& world);
void Watch(World& world);

// daemon_actions.cc
void PassTime(World& world);
void Return(World& world);
void Restart(World& world);

}  // namespace symm::fuzz
