/*
 * Wakes the main thread when a server begins to miss writes. A member of a group has to tell etcd
 * at once: until then the others read the old value, and its death would leave no trace.
 */
#pragma once

/* Main thread, while no other runs. Returns a descriptor that is readable once it has been rung. */
int bell_open(void);
void bell_close(void);

/* Any thread, after the change. Does nothing unless the bell is open. */
void bell_ring(void);

/* Main thread, before it looks at what has changed. */
void bell_silence(void);
