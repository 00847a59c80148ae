/* The leader's part in debts: it settles those that nobody will pay, and says when all are paid. */
#pragma once

#include "cluster/snapshot.h"
#include "group/agreement.h"
#include "group/txn.h"

/*
 * Gives a watermark over all of its keys to each server that has missed writes whose keys are lost:
 * their member is gone, or had no room for them. Its whole pool gets one if a member that copied
 * from it is gone too. `txn` removes those keys.
 */
void collector_distrust(struct agreement *draft, const struct snapshot *snapshot, struct txn *txn);

/* Call often. Keeps each key placement/owed/ADDRESS true. */
void collector_tend(void);

/* For a member that does not lead, or does not hear etcd. */
void collector_forget(void);
