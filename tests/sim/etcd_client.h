/* Stands in for group/etcd.c, and carries each member's calls to the model of etcd. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts etcd, and picks how far away it is. A laggard hears of changes long after the others. */
void etcd_links_start(bool has_laggard);

/* For that long, what goes between this process and etcd is... */
void etcd_link_hold(unsigned process, uint64_t duration);   /* ...held up, or lost */
void etcd_link_refuse(unsigned process, uint64_t duration); /* ...refused */
void etcd_link_slow_down(unsigned process, uint64_t duration);

/* The current process has died. What it has sent may still take effect. */
void etcd_link_drop(void);
