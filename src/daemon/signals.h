/* The signals that the serving process takes, through a descriptor on its event loop. */
#pragma once

enum signal_request { SIGNAL_NONE, SIGNAL_RELOAD, SIGNAL_UPGRADE, SIGNAL_STOP };

/*
 * From now on, only the signals that ask the process to end can do so. The others that it takes
 * wait for signals_read(). Call it before anything slow, such as reading the configuration.
 */
void signals_hold(void);

/*
 * Makes SIGINT and SIGTERM wait too. Threads that start later inherit this. Returns the descriptor
 * to watch, or -1 with errno set.
 */
int signals_open(void);

/* Takes one signal off the descriptor. It is logged, unless it asks the process to end. */
enum signal_request signals_read(int descriptor);
