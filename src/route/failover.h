/* While a key's owner is down, the next live server on the ring stands in for it. */
#pragma once

#include "route/job.h"

/* If the owner is down, makes a stand-in the job's home and caps the lifetime that it may give. */
void failover_divert(struct job *job);
