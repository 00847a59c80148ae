/*
 * Where a group promises less than one proxy. All of it is here, and the checker allows no more.
 *
 * 1. A member that alone has trouble with a server has CLEANING_TIME for each write that it missed.
 *    So has one whose trouble the others cannot have seen: a server that is only slow or full, a
 *    connection that breaks, an outage too brief for word to get round. A longer outage gets none.
 *    A write that fails at its deadline has UNCLEARED_TIME.
 * 2. That time does not run while a member is cut off from etcd, or is dead but has its lease.
 * 3. A member that is cut off from etcd alone is left behind in the end. Its clients then get no
 *    promise, and nor do the keys that they write, until it is back.
 * 4. What a member knew is lost for good if it ends while it is cut off from etcd. So is a write
 *    that it missed within UNTOLD_TIME of being killed.
 * 5. A wipe of etcd may cost the items of a server that failed within a lease before.
 *
 * An operation within such a time is not judged. What it leaves behind is, by those that follow.
 *
 * A change may also cost a busy key a rare hit. So a read may miss if another member works on its
 * key at that moment, and the key has moved. The item must still be there for the next read.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Each begins now. */
void leeway_note_outage(unsigned server, uint64_t duration); /* it answers nobody */
void leeway_note_ailment(unsigned server, uint64_t duration);
void leeway_note_partition(unsigned process, unsigned server, uint64_t duration);
void leeway_note_cut(unsigned process, uint64_t duration, bool is_alone); /* from etcd */
void leeway_note_start(unsigned process);
void leeway_note_end(unsigned process, bool is_killed);

/* When the group has had its time for all the trouble so far. */
uint64_t leeway_end(void);

/* Before the verdict: excuses operations, and adds to the history what may cost hits or time. */
void leeway_grant(void);
