/*
 * This proxy's file, and whether it is news to the group.
 *
 * The group lists the files that have been proposed, and this proxy has a place in that list. A
 * file that stands later in it is only arriving late. Any other is new, or an edit back. At the
 * start its place is before the first, so no file that the group has had is proposed again.
 */
#pragma once

#include "group/agreement.h"

/* The file has just been read. */
void proposal_offer(struct layout *file);

/* The same file, with other answers to `discover`. */
void proposal_rediscover(struct layout *file);

void proposal_stop(void);

/* NULL before the first offer. */
struct layout *proposal_file(void);

/* What the group would share of it. */
json_t *proposal_pools(void);

/* Whether the file is to be proposed. */
bool proposal_is_news(const struct agreement *agreement);

/* Makes it so, whatever its place. */
void proposal_insist(void);

/* A new reference to the pools that it would propose. */
json_t *proposal_draft(const struct agreement *agreement);

/* For a file that is no news, or no longer: takes its place in the list. */
void proposal_settle(const struct agreement *agreement);
bool proposal_is_settled(const struct agreement *agreement);

/* Whether the group has another placement, and will keep it. */
bool proposal_is_passed_over(const struct agreement *agreement);

/* Its place, for an upgrade. */
json_t *proposal_pack(void);
bool proposal_unpack(json_t *packed);
