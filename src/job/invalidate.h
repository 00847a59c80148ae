/* Deletes keys from a server that missed writes to them, and then forgets the records. */
#pragma once

#include "job/job.h"

/* A step for a job with the exclusive lock: cleans each of its places that can be cleaned now. */
void clean_places(struct job *job, job_step *then);

/* Janitor. Works through the server's records in the background, if it is not at that already. */
void clean_server(struct server *server);
