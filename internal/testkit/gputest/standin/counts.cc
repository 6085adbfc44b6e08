// What a program has asked of its GPUs.
#include <map>
#include <utility>

#include "standin.h"

bool skipsWork;

static std::map<std::string, double> counts;

void count(const std::string& what, double more) { counts[what] += more; }

extern "C" void standinSkipWork(bool skip) {
  LOCKED;
  skipsWork = skip;
}

// Returns the counts since the last call, in JSON.
extern "C" const char* standinCounts() {
  LOCKED;
  static std::string text;
  text.clear();
  for (auto [what, n] : std::exchange(counts, {})) text += (text.empty() ? "\"" : ",\"") + what + "\":" + std::to_string(n);
  return (text = "{" + text + "}").c_str();
}
