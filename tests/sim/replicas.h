/* Looks into the servers, for what refills promise. */
#pragma once

/*
 * Call with the proxies at rest. Fails the run if an item is on some of its replicas only. So
 * nothing may have been evicted.
 */
void replicas_check(void);
