#pragma once

#include <atomic>
#include <future>
#include <vector>

namespace opsbuild {

// Calls `action` once with each item, on at most `jobs` threads.
template <typename Item, typename Action>
void for_each_in_parallel(std::vector<Item>& items, int jobs, const Action& action) {
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> workers;
  while (workers.size() < std::min<size_t>(jobs, items.size())) {
    workers.push_back(std::async(std::launch::async, [&] {
      for (size_t index = next++; index < items.size(); index = next++) action(items[index]);
    }));
  }
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace opsbuild
