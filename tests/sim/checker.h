/* Holds the history to the proxy's promises. It sees only what the clients saw. */
#pragma once

/* Fails the run at the first operation that was told something that cannot be so. */
void checker_judge(void);
