/*
 * This proxy's file, and whether to propose it to the group.
 *
 * The agreement lists the files that have been proposed, and this proxy has a place in that list:
 * that of the last file it read. A file that stands later in the list is only arriving late. Any
 * other is *news*: a new file, or an edit back. At the start its place is before the first, so no
 * file that the group has had is proposed again.
 */
#pragma once

#include "group/agreement.h"

/* Retains `file`. Unless it `was_read` anew, only its answers to `discover` have changed. */
void proposal_set_file(struct layout *file, bool was_read);
void proposal_stop(void);

/* The file, and its placement without mirrors. Both are NULL at first. */
struct layout *proposal_file(void);
json_t *proposal_pools(void);

bool proposal_is_news(const struct agreement *agreement);

/* Moves this proxy's place to the end of the list, which makes the file an edit back. */
void proposal_insist(const struct agreement *agreement);

/* A new reference to the placement to propose. */
json_t *proposal_draft(const struct agreement *agreement);

/* Once the file is no news, moves this proxy's place to it. */
void proposal_settle(const struct agreement *agreement);
bool proposal_is_settled(const struct agreement *agreement);

/* Whether the group has another placement than the file, and will keep it. */
bool proposal_is_passed_over(const struct agreement *agreement);

/* Its place, for an upgrade. */
json_t *proposal_pack(void);
bool proposal_unpack(json_t *packed);
