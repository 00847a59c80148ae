/* Deletes the keys whose copies a group can no longer trust: see cluster/copies.h. */
#pragma once

/* Call often. */
void retractor_tend(void);
