/*
 * The model memcached servers: their connections, when they run what is on those, and their ills.
 */
#pragma once

#include <netinet/in.h>

#include "network.h"

/* Machine N is at 10.0.0.N. The spare is in no pool: it is where a name moves to. */
enum { SERVER_COUNT = 8, SPARE_MACHINE = SERVER_COUNT, MACHINE_COUNT };

struct machine;

/* `without_meta` has a bit for each machine that runs memcached 1.5. */
void machines_start(unsigned without_meta);

struct machine *machine_numbered(unsigned number);
struct machine *machine_at(const struct sockaddr_in *address);
struct sockaddr_in machine_address(unsigned number);

/* Takes its end of a connection that one of the proxy's threads has made. */
void machine_accept(struct machine *machine, struct end *end, unsigned thread);

/* A bit for each machine that has yet to run something other than a read. */
unsigned machines_sent_writes(void);

/* The client flags of its map, or 0. */
uint32_t machine_map_flags(struct machine *machine);
bool machine_has_claim(struct machine *machine);

/* Of that item, in seconds: -1 if it does not expire, and 0 if there is none. */
int64_t machine_time_left(struct machine *machine, const char *key);

/* It runs nothing for that long, and then all that it was sent. */
void machine_freeze(struct machine *machine, uint64_t duration);

/* It takes a long time over each command. */
void machine_slow_down(struct machine *machine, uint64_t duration);

/* It runs each command at once, but its answers take 100 to 300 ms. */
void machine_delay_answers(struct machine *machine, uint64_t duration);

/* It refuses connections for that long, and comes back empty. */
void machine_restart(struct machine *machine, uint64_t duration);

/* It drops some of its items, or one. */
void machine_evict(struct machine *machine, uint64_t duration);
void machine_evict_key(struct machine *machine, const char *key);

/* It holds this item, as if from long ago. */
void machine_plant(struct machine *machine, const char *key, uint32_t flags, struct bytes value);

/* It drops the map, the roll, the lists and the locks, and keeps the clients' items. */
void machine_evict_own_items(struct machine *machine);

/* It drops the items whose keys hold that text. */
void machine_evict_matching(struct machine *machine, const char *text);

/* Most of its items get new tokens, as from the slab mover of memcached before 1.6.24. */
void machine_renew_tokens(struct machine *machine);

/* It refuses to store anything, as under -M. */
void machine_fill_up(struct machine *machine, uint64_t duration);

/* Nothing reaches it or leaves it. */
void machine_isolate(struct machine *machine, uint64_t duration);

/* The same for one process alone; or else that one's connections are reset and refused. */
void machine_isolate_from(struct machine *machine, unsigned process, uint64_t duration);
void machine_shut_out(struct machine *machine, unsigned process, uint64_t duration);

/* Nothing passes on some of its connections, while the others work. */
void machine_stall_connections(struct machine *machine, uint64_t duration);

/* It closes or resets some of its connections, perhaps in the middle of a reply. */
void machine_cut_connections(struct machine *machine, uint64_t duration);
