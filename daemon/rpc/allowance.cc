#include "daemon/rpc/allowance.h"

#include <map>
#include <mutex>

namespace symm::daemon {

struct Allowance::Book {
  std::mutex mutex;
  std::map<uid_t, uint64_t> held;
};

Allowance::Allowance(uint64_t limit, std::string noun, std::string remedy)
    : limit_(limit),
      noun_(std::move(noun)),
      remedy_(std::move(remedy)),
      book_(std::make_shared<Book>()) {}

absl::StatusOr<Charge> Allowance::Take(uid_t uid, uint64_t amount) const {
  {
    const std::scoped_lock lock(book_->mutex);
    uint64_t& held = book_->held[uid];
    if (held + amount > limit_) {
      return Error(absl::StatusCode::kResourceExhausted,
                   "uid %d has %d %s, and %d more would pass its quota of %d; %s", uid, held, noun_,
                   amount, limit_, remedy_);
    }
    held += amount;
  }
  return Receipt(uid, amount);
}

Charge Allowance::Overdraw(uid_t uid, uint64_t amount) const {
  {
    const std::scoped_lock lock(book_->mutex);
    book_->held[uid] += amount;
  }
  return Receipt(uid, amount);
}

Charge Allowance::Receipt(uid_t uid, uint64_t amount) const {
  return {book_.get(), [book = book_, uid, amount](const void*) {
            const std::scoped_lock lock(book->mutex);
            book->held[uid] -= amount;
            if (book->held[uid] == 0) book->held.erase(uid);
          }};
}

}  // namespace symm::daemon
