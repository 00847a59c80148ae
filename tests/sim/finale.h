/* What a group is put to once it has come to rest. */
#pragma once

/* An old file must change nothing, and a new one must be taken in time. */
void finale_try_files(void);

/* Leaves each key on one of its replicas only, so that the next read shows what that one holds. */
void finale_thin_replicas(void);
