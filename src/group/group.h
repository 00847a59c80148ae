/*
 * Makes this proxy a member of a group. Through etcd, the members settle which placement they want,
 * and the maps carry that out. All of it runs on the main thread.
 */
#pragma once

#include "group/host.h"
#include "group/keys.h"
#include "map/map.h"

/* After maps_start(). Borrows `config` and `host`. */
void group_start(struct event_base *base, const struct config *config,
                 const struct group_host *host);
bool group_is_on(void);

/* Before the first offer. Runs the loop until etcd has been read, for half a second at most. */
void group_await_agreement(void);

/* Takes a file that has been read. The host's want() is called before this returns. */
void group_offer(struct layout *file, bool force);

/* Takes the same file, with other answers to `discover`. */
void group_rediscover(struct layout *file);

/* Call it when the maps have changed, once the host's snapshot follows them. */
void group_note_maps(void);

/* As docs/monitoring.md describes it. Its texts last until the loop runs again. */
struct group_status {
    const char *name;
    const char *etcd_error; /* NULL while it is connected */
    const char *leader;     /* or NULL */
    json_int_t member_count;
    json_int_t change;
    enum map_stage stage;
    bool proposal_waits;
    struct group_waits waits;
    bool file_differs;
    const char *problem; /* or NULL */
};

struct group_status group_status(void);

/* What has become of the last file offered: the maps have it, or the group keeps another. */
enum group_outcome { GROUP_WAITING, GROUP_APPLIED, GROUP_FILE_DIFFERS };

enum group_outcome group_outcome(void);

/*
 * A member keeps its name and its lease through an upgrade, so the others notice nothing. The bytes
 * are part of the upgrade state's format. They are unpacked before the first offer.
 */
void group_pack(struct encoder *out);
void group_unpack(struct decoder *in);

/* Leaves the group, running the loop for a second at most. Does nothing outside a group. */
void group_stop(void);
