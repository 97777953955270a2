#pragma once
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
inline void Trace(const char* what, bool flush = false) {
  static const bool on = getenv("EXP_TRACE") && atoi(getenv("RANK")) == 1;
  if (!on) return;
  thread_local std::string s;
  thread_local auto last = std::chrono::steady_clock::now();
  auto now = std::chrono::steady_clock::now();
  s += std::string(what) + "=" +
       std::to_string(std::chrono::duration_cast<std::chrono::microseconds>(now - last).count()) +
       " ";
  last = now;
  if (flush) {
    fprintf(stderr, "%s\n", s.c_str());
    s.clear();
  }
}
