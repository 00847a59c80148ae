/*
 * A short run in which one thing is caught halfway. Most races are a few microseconds wide, and a
 * fault at a random time hardly ever falls into one.
 *
 * 1. Something begins, such as a change or an outage.
 * 2. As a proxy sends a command that this calls for, it freezes, dies or is cut off.
 * 3. Meanwhile something else happens, and the others write.
 * 4. It comes back, and everyone reads.
 */
#pragma once

/* Call with the proxies at rest. Stores every key, and leaves older values on the other servers. */
void races_prepare(void);

/* Returns soon after the faults have ended. */
void races_play(void);
