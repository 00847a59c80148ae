/* The proxy's descriptors, and the system calls on them. None of them reaches the kernel. */
#pragma once

#include "network.h"

/* Returns the descriptor that the proxy accepts its clients on. */
int sockets_listen(void);

/* Connects a client to a process's listener, and returns the client's end. */
struct end *sockets_dial(unsigned process);

/* Which of EV_READ and EV_WRITE in `what` hold. The calling thread is woken if that may change. */
int descriptor_poll(int number, short what);

/* As the kernel does when the current process has died. */
void sockets_close_all(void);

/* Fails the run if one of its descriptors is still open. */
void sockets_check_closed(void);
