/*
 * What a client may say before it has logged in, as memcached has it:
 *
 *   text      set ANY 0 0 LENGTH, with `USER PASSWORD` for data
 *   binary    SASL with the mechanism PLAIN, and `version`
 */
#pragma once

#include "auth/users.h"
#include "base/outbuf.h"
#include "protocol/text.h"

/* All zeros at first. */
struct login {
    uint64_t number;  /* of users_log_in(), once it has logged in */
    unsigned guesses; /* that were wrong */
    bool refused;     /* it is to be closed */
    bool begun;
    bool is_binary;
};

/*
 * Answers whole requests into `out`, until the client has logged in or is refused. Returns how much
 * of `input` that took. An unfinished request of more than about 3 kB is refused.
 */
size_t login_feed(struct login *login, const struct users *users, struct span input,
                  struct outbuf *out);
